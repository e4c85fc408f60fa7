"""The anchor clamp's direction and scale, from gradients of the anchor's log-odds."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def anchor_direction(gradients: Tensor) -> Tensor:
    """The unit mean [d] of `gradients` [N, d]."""
    return normalize(gradients.mean(0), dim=0)


def anchor_line(projections: Tensor, log_odds: Tensor, least_slope: Tensor) -> tuple[Tensor, Tensor]:
    """Slope and intercept of `projections` [N] against the unsteered `log_odds` [N].

    The regression is damped by one squared nat, so that log-odds with no spread give `least_slope`.
    """
    centred = log_odds - log_odds.mean()
    slope = (centred * projections).mean() / (centred.square().mean() + 1)
    slope = torch.maximum(slope, least_slope)
    return slope, projections.mean() - slope * log_odds.mean()


def least_slope(gradients: Tensor, layers: int) -> Tensor:
    """The slope at which each of `layers` clamps would move the log-odds by an equal share of a nat."""
    return 1 / (layers * gradients.mean(0).norm()).clamp_min(1e-6)
