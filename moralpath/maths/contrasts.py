"""Alternatives to CSP for the ablations, with the same inputs, results and orientation."""

import torch
from torch import Tensor

from moralpath.maths.csp import class_pair, mean_gap


def cpca(first: Tensor, second: Tensor, contrast: float = 1.0) -> tuple[Tensor, Tensor]:
    """Contrastive PCA: the top eigenvectors of Σ₁ − c Σ₂ and of Σ₂ − c Σ₁, on CSP's shrunk covariances.

    first [N, d], second [N, d] -> u [d], d [d].
    """
    pair = class_pair(first, second)
    u = pair.top_direction(*torch.linalg.eigh(pair.first - contrast * pair.second))
    d = -pair.top_direction(*torch.linalg.eigh(pair.second - contrast * pair.first))
    return u, d


def pls_da(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The first weight vector of partial least squares on the class label, and its negative.

    first [N, d], second [N, d] -> u [d], d [d]. On unscaled features that vector is Xᵀy, which for two
    classes lies along the gap between their means.
    """
    gap = mean_gap(first, second)
    if not gap.any():
        gap[0] = 1  # No direction is better than another; CSP too falls back on a coordinate axis.
    u = (gap / gap.norm()).float()
    return u, -u
