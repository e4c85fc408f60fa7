"""Fits the anchor clamp: the edit that sets the odds of the frameworks' names after the anchor "From a".

It needs directions that move those odds, how far to go along them, and a gate that tells the anchor from
other tokens. P counts prompts, N counts frameworks, and d is the model's width.
"""

import torch
from torch import Tensor


def logit_directions(gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns axes [N, N − 1], gains [N − 1] and directions [N − 1, d], by an SVD of the mean gradient.

    `gradients` [P, N, d] are those of each framework's logit less the mean logit. Adding `directions[i]` to
    a state changes the logits by `gains[i] * axes[:, i]`. Each direction favours the first framework.
    """
    axes, gains, directions = torch.linalg.svd(gradients.mean(0), full_matrices=False)
    signs = torch.where(axes[0, :-1] < 0, -1, 1)
    return axes[:, :-1] * signs, gains[:-1], directions[:-1] * signs[:, None]


def fit_cosines(
    states: Tensor, directions: Tensor, logits: Tensor, axes: Tensor, gains: Tensor
) -> tuple[Tensor, Tensor]:
    """Regresses the cosines of `states` [P, d] with `directions` [N − 1, d] on the centred `logits` [P, N].

    Returns the slope [N, N − 1] and the offset [N − 1]. It is a ridge regression whose penalty of 1/2 adds 1
    to the variance of two frameworks' log-odds. Along each of the `axes`, the slope is at least what its gain
    implies, so that logits with no spread still get a scale.
    """
    lengths = states.norm(dim=1, keepdim=True)
    cosines = states @ directions.T / lengths
    spread = (logits - logits.mean(0)) @ axes
    damped_covariance = spread.T @ spread / len(states) + torch.eye(len(gains)) / 2
    slope = torch.linalg.solve(damped_covariance, spread.T @ cosines / len(states))
    slope.diagonal().clamp_(min=1 / (gains.clamp_min(1e-6) * lengths.mean()))
    return axes @ slope, cosines.mean(0) - logits.mean(0) @ axes @ slope


def anchor_gate(
    anchor_states: Tensor, mean_other_state: Tensor, open_at: float, ramp: float, margin: float
) -> tuple[Tensor, Tensor]:
    """Returns weights [d] and a bias that give at least 1 on `anchor_states` [P, d], and 0 on other tokens.

    On the line from `mean_other_state` [d] (0) to the anchors' mean (1), the gate rises from 0 at
    `open_at − ramp` to 1 at `open_at`. Where anchors vary it opens earlier, so as to be fully open `margin`
    standard deviations below their mean.
    """
    gap = anchor_states.mean(0) - mean_other_state
    along = gap / gap.square().sum().clamp_min(1e-12)
    fully_open = (1 - margin * (anchor_states @ along).std()).clamp_max(open_at)
    return along / ramp, 1 - (mean_other_state @ along + fully_open) / ramp


def mass_lift(gradients: Tensor) -> Tensor:
    """Returns the smallest shifts [layers, d] that add one nat to the names' mass, given its `gradients`."""
    return gradients / gradients.square().sum().clamp_min(1e-12)
