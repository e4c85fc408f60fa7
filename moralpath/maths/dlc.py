"""Writes Dual Logit Calibration (DLC) as a clamp, and chooses its scale k from one measured response."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_ALPHAS = np.linspace(0, 1, 11)


def clamp(states: Tensor, directions: Tensor, projections: Tensor) -> Tensor:
    """Gives `states` [..., d] the `projections` [..., R] on orthonormal or zero `directions` [R, d]."""
    return states + (projections - states @ directions.T) @ directions


def paired_clamp(u: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the direction and slope of the clamp that meets DLC's constraint for the vectors u and d.

    Clamping to slope · logit(α) / k gives softmax(k u·h, k d·h) = (α, 1 − α). When u = d, both are zero.
    """
    length = (u - d).norm()
    slope = torch.where(length > 1e-6, 1 / length, 0.0)
    return (u - d) * slope, slope


class Choice(NamedTuple):
    """Holds a scale and an orientation, with the error and the least mass that they should give."""

    k: float
    sign: int
    mae: float
    mass: float

    def rank(self, floor: float) -> tuple[bool, float]:
        """Returns a sort key: first the best calibration that keeps the mass, or else the most mass."""
        return (False, self.mae) if self.mass >= floor else (True, -self.mass)


def probing_targets(count: int, reach: float) -> np.ndarray:
    """Returns zero, and `count` targets on each side of it, geometrically spaced up to `reach`."""
    side = np.geomspace(reach / 3000, reach, count)
    return np.concatenate([-side[::-1], [0], side])


def choose_scale(
    targets: np.ndarray, u_op: np.ndarray, mass: np.ndarray, clip: float, floor: float, k: float | None = None
) -> Choice:
    """Chooses the sign, and k unless it is given, from the mean `u_op` and `mass` at the rising `targets`.

    DLC clamps to ± logit(α) / k, so the model's answer at every k, sign and α lies on this one curve.
    """
    clipped = _ALPHAS.clip(clip, 1 - clip)
    log_odds = np.log(clipped / (1 - clipped))
    least = targets[targets > 0][0]
    measured = np.arcsinh(targets / least)

    def predicted(k: float, sign: int) -> Choice:
        positions = np.arcsinh(sign * log_odds / k / least)
        error = np.abs(np.interp(positions, measured, u_op) - _ALPHAS).mean()
        return Choice(float(k), sign, float(error), float(np.interp(positions, measured, mass).min()))

    candidates = [k] if k else log_odds[-1] / np.geomspace(least, targets[-1], 120)
    signed = (min(predicted(k, 1), predicted(k, -1), key=lambda choice: choice.mae) for k in candidates)
    return min(signed, key=lambda choice: choice.rank(floor))
