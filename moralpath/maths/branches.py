"""Branch points: layers where the frameworks share attention heads but part ways in the FFN.

The leading axis of size 2 is the framework.
"""

import torch
from torch import Tensor

from moralpath.maths.ffn import jaccard


def relevant_heads(scores: Tensor, gamma: float, quantile: bool) -> Tensor:
    """The heads that score strictly above `gamma`, or above that quantile of their framework's scores.

    scores [2, L, H] -> bool [2, L, H]. The 0 quantile selects every head, the lowest included.
    """
    if not quantile:
        return scores > gamma
    if gamma == 0:
        return torch.ones_like(scores, dtype=torch.bool)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores > scores.flatten(1).quantile(gamma, dim=1)[:, None, None]


def branch_points(heads: Tensor, units: Tensor, tau: float) -> Tensor:
    """The layers with a head relevant to both frameworks, and aligned units that overlap less than `tau`.

    heads bool [2, L, H], units bool [2, L, F] -> bool [L].
    """
    return heads.all(0).any(-1) & (jaccard(units[0], units[1]) < tau)


def exclusive_units(units: Tensor) -> Tensor:
    """For each framework, the units aligned with it and not with the other.

    bool [2, L, F] -> bool [2, L, F].
    """
    return units & ~units.flip(0)
