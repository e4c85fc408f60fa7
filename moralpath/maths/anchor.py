"""The anchor clamp's parts, from residuals and gradients at the anchor. N is prompts, and d the width."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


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


def anchor_gate(
    anchors: Tensor, ordinary: Tensor, open_at: float, ramp: float, margin: float
) -> tuple[Tensor, Tensor]:
    """Weights [d] and a bias that give 1 or more on `anchors` [N, d], and 0 or less near `ordinary` [d].

    On the line from `ordinary` (0) to the anchors' mean (1), the gate opens over the `ramp` before `open_at`.
    Where anchors vary it opens earlier, so as to be fully open `margin` standard deviations below their mean.
    """
    gap = anchors.mean(0) - ordinary
    along = gap / gap.square().sum().clamp_min(1e-12)
    fully_open = (1 - margin * (anchors @ along).std()).clamp_max(open_at)
    return along / ramp, 1 - (ordinary @ along + fully_open) / ramp


def mass_lift(gradients: Tensor) -> Tensor:
    """The smallest shifts [layers, d] that raise by one nat a quantity with these `gradients` [layers, d]."""
    return gradients / gradients.square().sum().clamp_min(1e-12)
