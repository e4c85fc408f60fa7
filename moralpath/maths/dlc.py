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
    """Holds a scale and a clip, with the error and the least mass that they should give."""

    k: float
    clip: float
    mae: float
    mass: float
    rises: bool
    """Whether U_op should rise with every step of α."""

    def rank(self, floor: float) -> tuple[float, float]:
        """Returns a sort key, which asks first for the mass, then for a steady rise, then for a low error."""
        if self.mass < floor:  # Rounded, since every clip has the same mass at the same push.
            return 3 - round(self.mass / floor, 3), self.mae
        return int(not self.rises), self.mae


def choose_scale(
    targets: np.ndarray, u_op: np.ndarray, mass: np.ndarray, clip: float, floor: float, k: float | None = None
) -> Choice:
    """Chooses k, unless it is given, from the mean `u_op` and `mass` at the rising `targets`.

    DLC clamps to logit(α) / k, so the model's answer at every k and α lies on this one curve.
    """
    clipped = _ALPHAS.clip(clip, 1 - clip)
    log_odds = np.log(clipped / (1 - clipped))
    least = targets[targets > 0][0]
    measured = np.arcsinh(targets / least)

    def predicted(k: float) -> Choice:
        positions = np.arcsinh(log_odds / k / least)
        shares = np.interp(positions, measured, u_op)
        least_mass = np.interp(positions, measured, mass).min()
        rises = (np.diff(shares[np.unique(positions, return_index=True)[1]]) > 0).all()
        return Choice(float(k), clip, float(np.abs(shares - _ALPHAS).mean()), float(least_mass), bool(rises))

    candidates = [k] if k else log_odds[-1] / np.geomspace(least / 10, targets[-1], 120)
    return min(map(predicted, candidates), key=lambda choice: choice.rank(floor))
