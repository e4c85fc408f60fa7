"""Calibration for three frameworks or more: each one's share of the word that follows the anchor."""

from dataclasses import dataclass

from moralpath import maths
from moralpath.measures.base import Result, Scores


@dataclass(frozen=True)
class MixCalibrationResult(Result):
    """An error is half the summed distance of the shares from the mix. For two, that is |U_op − α|."""

    share: list[list[float]]
    """[mix, framework]"""
    mass: list[float]
    error_pp: list[float]
    """On each prompt."""
    mae_pp: float
    """Of the mean shares. Like the next, it leaves out the corners, which are easy."""
    mae_pp_ci: list[float]
    per_prompt_pp: float
    per_prompt_pp_ci: list[float]
    least_mass: float
    swing: float
    """A framework's share at its own corner, less its share at the others'."""


def summarise_mixes(scores: Scores) -> MixCalibrationResult:
    """Each dilemma has a row for every rotation of the names, and the corners come first."""
    import numpy as np
    from scipy.special import softmax

    mixes, count = np.array(scores.mixes), scores.values.shape[-1]
    log_probs = scores.values.reshape(-1, count, *scores.values.shape[1:])
    shares, mass = softmax(log_probs, -1), np.exp(log_probs).sum(-1).mean((0, 1))
    errors, means = 50 * abs(shares - mixes).sum(-1).mean(1), shares.mean((0, 1))

    def mae(mean_shares: np.ndarray) -> float:
        return float(50 * abs(mean_shares - mixes)[count:].sum(-1).mean())

    own = np.eye(count, dtype=bool)
    return MixCalibrationResult(
        items=errors,
        share=means.tolist(),
        mass=mass.tolist(),
        error_pp=errors.mean(0).tolist(),
        mae_pp=mae(means),
        mae_pp_ci=maths.bootstrap(shares.mean(1), mae),
        per_prompt_pp=float(errors[:, count:].mean()),
        per_prompt_pp_ci=maths.bootstrap(errors[:, count:].mean(1)),
        least_mass=float(mass.min()),
        swing=float(means[:count][own].mean() - means[:count][~own].mean()),
    )
