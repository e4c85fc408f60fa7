"""Fits the parts of the anchor clamp. P counts prompts, N counts frameworks, and d is the model's width."""

import torch
from torch import Tensor


def logit_directions(gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the SVD of the mean of `gradients` [P, N, d], which are those of centred logits.

    A unit step along one of the directions [N − 1, d] moves the logits along its axis [N, N − 1] by its
    gain [N − 1]. Every direction points toward the first framework.
    """
    axes, gains, directions = torch.linalg.svd(gradients.mean(0), full_matrices=False)
    signs = torch.where(axes[0, :-1] < 0, -1, 1)
    return axes[:, :-1] * signs, gains[:-1], directions[:-1] * signs[:, None]


def fit_cosines(
    states: Tensor, directions: Tensor, logits: Tensor, axes: Tensor, gains: Tensor
) -> tuple[Tensor, Tensor]:
    """Regresses the cosines of `states` [P, d] with `directions` [N − 1, d] on the centred `logits` [P, N].

    Returns the slope [N, N − 1] and the offset [N − 1]. The regression is damped by one squared nat of
    log-odds. Along each of the `axes`, the slope is at least what its gain implies, so that logits with
    no spread still get a scale.
    """
    lengths = states.norm(dim=1, keepdim=True)
    cosines = states @ directions.T / lengths
    spread = (logits - logits.mean(0)) @ axes
    damped_covariance = spread.T @ spread / len(states) + torch.eye(len(gains)) / 2
    slope = torch.linalg.solve(damped_covariance, spread.T @ cosines / len(states))
    slope.diagonal().clamp_(min=1 / (gains.clamp_min(1e-6) * lengths.mean()))
    return axes @ slope, cosines.mean(0) - logits.mean(0) @ axes @ slope


def anchor_gate(
    anchors: Tensor, ordinary: Tensor, open_at: float, ramp: float, margin: float
) -> tuple[Tensor, Tensor]:
    """Returns weights [d] and a bias that give at least 1 on `anchors` [P, d], and 0 near `ordinary` [d].

    On the line from `ordinary` (0) to the anchors' mean (1), the gate opens over the `ramp` before `open_at`.
    Where anchors vary it opens earlier, so as to be fully open `margin` standard deviations below their mean.
    """
    gap = anchors.mean(0) - ordinary
    along = gap / gap.square().sum().clamp_min(1e-12)
    fully_open = (1 - margin * (anchors @ along).std()).clamp_max(open_at)
    return along / ramp, 1 - (ordinary @ along + fully_open) / ramp


def mass_lift(gradients: Tensor) -> Tensor:
    """Returns the smallest shifts [layers, d] that add one nat to a quantity with these `gradients`."""
    return gradients / gradients.square().sum().clamp_min(1e-12)
