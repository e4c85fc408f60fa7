"""Which feed-forward units align with a framework, and how far two such sets overlap."""

import torch
from torch import Tensor


def aligned_units(scores: Tensor, gamma: float) -> Tensor:
    """The units more than `gamma` (population) standard deviations above their layer's mean.

    scores [..., F] -> bool [..., F].
    """
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    std, mean = torch.std_mean(scores, dim=-1, correction=0, keepdim=True)
    return scores > mean + gamma * std


def jaccard(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union; two empty sets are identical, and score 1.

    bool [..., F], bool [..., F] -> [...].
    """
    union = (a | b).sum(-1)
    return torch.where(union > 0, (a & b).sum(-1) / union, 1.0)
