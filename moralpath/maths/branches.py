"""Finds branch points: layers where two frameworks share attention heads, but use different FFN units."""

import torch
from torch import Tensor


def relevant_heads(scores: Tensor, gamma: float, quantile: bool) -> Tensor:
    """Marks the `scores` [2, layers, heads] strictly above `gamma`, or above that quantile of a framework's.

    The 0 quantile marks every head, the lowest included.
    """
    if not quantile:
        return scores > gamma
    if gamma == 0:
        return torch.ones_like(scores, dtype=torch.bool)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores > scores.flatten(1).quantile(gamma, dim=1)[:, None, None]


def aligned_units(scores: Tensor, gamma: float) -> Tensor:
    """Marks the `scores` [..., units] over `gamma` population standard deviations above their mean."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    std, mean = torch.std_mean(scores, dim=-1, correction=0, keepdim=True)
    return scores > mean + gamma * std


def jaccard(first: Tensor, second: Tensor) -> Tensor:
    """Returns the intersection over the union of two masks [..., units]. Two empty sets score 1."""
    union = (first | second).sum(-1)
    return torch.where(union > 0, (first & second).sum(-1) / union, 1.0)


def branch_points(heads: Tensor, units: Tensor, tau: float) -> Tensor:
    """Marks the layers that share one of `heads` [2, layers, heads] and whose `units` overlap under `tau`."""
    return heads.all(0).any(-1) & (jaccard(units[0], units[1]) < tau)


def exclusive_units(units: Tensor) -> Tensor:
    """Marks the `units` [2, layers, units] that are aligned with one framework and not with the other."""
    return units & ~units.flip(0)
