"""Dual Logit Calibration, as a clamp along unit directions. Every residual method uses this operator."""

import torch
from torch import Tensor


def clamp(states: Tensor, directions: Tensor, projections: Tensor) -> Tensor:
    """The smallest change to `states` [..., d] that gives them `projections` [..., R].

    The rows of `directions` [R, d] are orthonormal; a row of zeros does nothing.
    """
    return states + (projections - states @ directions.T) @ directions


def paired_clamp(u: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    """The direction [d] and slope [] of the clamp that meets DLC's constraint for the pair u, d [d].

    Clamping to slope · logit(α) / k gives softmax(k u·h, k d·h) = (α, 1 − α). When u = d nothing can, and
    both are zero.
    """
    difference = u - d
    length = difference.norm()
    slope = torch.where(length > 1e-6, 1 / length, 0.0)
    return difference * slope, slope


def log_odds(mixes: Tensor, clip: float) -> Tensor:
    """Of the first of two frameworks, with each weight kept `clip` from 0 and 1: [..., 2] -> [..., 1]."""
    return -mixes.clamp(clip, 1 - clip).log().diff()
