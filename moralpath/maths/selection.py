"""Chooses components by their scores, and takes a direction out of a vector."""

from collections.abc import Sequence

import torch
from torch import Tensor


def top_k_mask(scores: Tensor, count: int) -> Tensor:
    """Marks the `count` highest scores. Of two equal ones, the earlier wins."""
    best = scores.flatten().argsort(descending=True, stable=True)[:count]
    return torch.zeros(scores.numel(), dtype=torch.bool).index_fill(0, best, True).view(scores.shape)


def mask_of(places: Sequence[Sequence[int]], shape: Sequence[int]) -> Tensor:
    """Returns a mask of this shape that is true at each of the places."""
    mask = torch.zeros(*shape, dtype=torch.bool)
    mask[tuple(torch.tensor(places).T)] = True
    return mask


def overlap_of_tops(first: Tensor, second: Tensor, count: int) -> int:
    """Counts the components that are among the `count` highest of both tensors."""
    return int((top_k_mask(first, count) & top_k_mask(second, count)).sum())


def orthogonal_part(vectors: Tensor, directions: Tensor, ridge: float) -> Tensor:
    """Returns `vectors` [N, d] less their ridge regression on `directions` [K, d], which may be zero.

    The ridge is in units of the directions' mean squared length. At 0 the result would be orthogonal to all.
    """
    gram = directions @ directions.T
    damped = gram + ridge * gram.diagonal().mean().clamp_min(1e-30) * torch.eye(len(gram))
    return vectors - torch.linalg.solve(damped, directions @ vectors.T).T @ directions


def ranked_places(scores: Tensor) -> Tensor:
    """Returns the indices [count, dimensions] of all scores, the highest first."""
    order = scores.flatten().argsort(descending=True, stable=True)
    return torch.stack(torch.unravel_index(order, scores.shape), 1)


def share_of(total: int, share: float) -> int:
    """Returns a share of a count, rounded down but at least one."""
    return max(1, int(total * share + 1e-9))
