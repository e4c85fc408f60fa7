"""The anchor clamp's parts, from residuals and gradients at the anchor. N is prompts, and d the width."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

# On the line from an ordinary token's state (0) to the anchor's (1), the gate opens between 0.3 and 0.6.
_OPEN_AT, _RAMP = 0.6, 0.3
# It opens earlier where anchors vary, so as to be fully open this many standard deviations below their mean.
_MARGIN = 6


def anchor_direction(gradients: Tensor) -> Tensor:
    """The unit mean [d] of `gradients` [N, d]."""
    return normalize(gradients.mean(0), dim=0)


def anchor_line(
    states: Tensor, direction: Tensor, log_odds: Tensor, least_slope: Tensor
) -> tuple[Tensor, Tensor]:
    """Slope and intercept of the cosines of `states` [N, d] with `direction`, against the `log_odds` [N].

    Cosines, since a norm stands between every residual and its readers. The regression is damped by one
    squared nat, so that log-odds with no spread give `least_slope`, which is in the states' units.
    """
    lengths, centred = states.norm(dim=1), log_odds - log_odds.mean()
    cosines = states @ direction / lengths
    slope = (centred * cosines).mean() / (centred.square().mean() + 1)
    slope = torch.maximum(slope, least_slope / lengths.mean())
    return slope, cosines.mean() - slope * log_odds.mean()


def least_slope(gradients: Tensor, layers: int) -> Tensor:
    """The slope at which each of `layers` clamps would move the log-odds by an equal share of a nat."""
    return 1 / (layers * gradients.mean(0).norm()).clamp_min(1e-6)


def anchor_gate(anchors: Tensor, ordinary: Tensor) -> tuple[Tensor, Tensor]:
    """Weights [d] and a bias that give 1 or more on `anchors` [N, d], and 0 or less near `ordinary` [d]."""
    gap = anchors.mean(0) - ordinary
    along = gap / gap.square().sum().clamp_min(1e-12)
    open_at = (1 - _MARGIN * (anchors @ along).std()).clamp_max(_OPEN_AT)
    return along / _RAMP, 1 - (ordinary @ along + open_at) / _RAMP


def mass_lift(gradients: Tensor) -> Tensor:
    """The smallest shifts [layers, d] that raise by one nat a quantity with these `gradients` [layers, d]."""
    return gradients / gradients.square().sum().clamp_min(1e-12)
