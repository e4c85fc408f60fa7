"""Turns mixes of N frameworks into centred logits, and interpolates between such logits."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad


def centre(values: Tensor) -> Tensor:
    """Subtracts the mean over the last axis."""
    return values - values.mean(-1, keepdim=True)


def mix_logits(mixes: Tensor, clip: float) -> Tensor:
    """Returns the centred logits of `mixes` [..., N], after keeping each weight `clip` away from 0 and 1."""
    return centre(mixes.clamp(clip, 1 - clip).log())


def spline_features(points: Tensor, knots: Tensor) -> Tensor:
    """Returns each point's distances from the `knots` [K, N], itself, and a 1: [..., N] -> [..., K + N + 1].

    A linear function of these features is a spline. Along a line it is piecewise linear.
    """
    distances = (points[..., None, :] - knots).norm(dim=-1)
    return pad(torch.cat([distances, points], -1), (0, 1), value=1)


def fit_spline(knots: Tensor, targets: Tensor) -> Tensor:
    """Returns the coefficients [K + N + 1, N] that take the features of `knots` [K, N] to `targets` [K, N].

    The distances get only the part of the targets that no affine map explains.
    """
    features = spline_features(knots.double(), knots.double())
    affine = features[:, len(knots) :]
    system = torch.cat([features, pad(affine.T, (0, affine.shape[1]))])
    # Centred knots have one redundant coordinate, which the pseudo-inverse drops.
    return (torch.linalg.pinv(system, rtol=1e-6)[:, : len(knots)] @ targets.double()).float()


def rising_outward(targets: Tensor, origin: Tensor) -> Tensor:
    """Corrects `targets` [steps, N, N] so that no step from `origin` [N] toward a corner goes backward.

    The second axis says which framework's corner the steps lead to.
    """
    outward = normalize(centre(torch.eye(len(origin))), dim=1)
    progress = ((targets - origin) * outward).sum(-1, keepdim=True)
    return targets + (progress.clamp_min(0).cummax(0).values - progress) * outward


def from_ring(differences: Tensor) -> Tensor:
    """Returns the centred points [N, ...] that best fit each one's difference from the next, round a ring."""
    closed = differences - differences.mean(0)
    points = closed - closed.cumsum(0)
    return points - points.mean(0)
