"""Finds directions that set two classes apart: common spatial patterns (CSP), and two alternatives.

Each of the three takes two classes of rows [N, d], and returns two unit float32 vectors [d]. The first
points toward the first class's mean, and the second toward the second's.
"""

import torch
from torch import Tensor

# Ledoit–Wolf does not shrink two distinct rows at all, which would leave their covariance singular.
_MIN_SHRINKAGE = 1e-6
# Eigenvalues and cosines here are at most of order 1; a difference below this is rounding.
_TOLERANCE = 1e-10


def spatial_patterns(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the eigenvectors of the largest and the smallest λ in Σ₁ w = λ (Σ₁ + Σ₂) w."""
    pair = _Covariances(first, second)
    total = pair.first + pair.second
    identity = torch.eye(len(total), dtype=total.dtype, device=total.device)
    factor = torch.linalg.cholesky(total) if total.any() else identity
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
    values, whitened = torch.linalg.eigh(whitener @ pair.first @ whitener.T)
    vectors = whitener.T @ whitened
    return pair.top_direction(values, vectors), -pair.top_direction(-values, vectors)


def cpca(first: Tensor, second: Tensor, contrast: float = 1.0) -> tuple[Tensor, Tensor]:
    """Returns contrastive PCA's directions, the top eigenvectors of Σ₁ − c Σ₂ and of Σ₂ − c Σ₁."""
    pair = _Covariances(first, second)
    toward_first = pair.top_direction(*torch.linalg.eigh(pair.first - contrast * pair.second))
    return toward_first, -pair.top_direction(*torch.linalg.eigh(pair.second - contrast * pair.first))


def pls_da(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ± the first weight vector of partial least squares, which is the unit gap between the means."""
    gap = _mean_gap(first, second)
    if not gap.any():
        gap[0] = 1  # No direction is better than another; CSP too falls back on a coordinate axis.
    direction = (gap / gap.norm()).float()
    return direction, -direction


class _Covariances:
    """Holds two classes' shrunk covariances [m, m], in the span of their data if that is the smaller space.

    Outside the span of the centred rows both covariances are multiples of the identity, so all directions
    there share one eigenvalue, which may be the extreme one. The basis [d, m] has more columns than the
    centred rows have rank, so it keeps some of those directions, among them the one nearest the gap.
    """

    def __init__(self, first: Tensor, second: Tensor) -> None:
        self.gap = _mean_gap(first, second)
        self.basis = None
        first, second = _centred(first), _centred(second)
        if len(first) + len(second) < len(self.gap):
            self.basis, coordinates = torch.linalg.qr(torch.cat([first, second, self.gap[None]]).T)
            first, second = coordinates.T[:-1].split([len(first), len(second)])
        first, second = ledoit_wolf(first, len(self.gap)), ledoit_wolf(second, len(self.gap))
        # A common scale moves no eigenvector, and lets one tolerance serve data of any size.
        scale = float(first.trace() + second.trace()) or 1.0
        self.first, self.second = first / scale, second / scale

    def top_direction(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Returns the unit vector [d] nearest the gap, in the span of the top eigenvectors (columns).

        This fixes the sign, and the choice among tied eigenvectors, whatever the solver returned.
        """
        space = torch.linalg.qr(vectors[:, values >= values.max() - _TOLERANCE]).Q
        if self.basis is not None:
            space = self.basis @ space
        weights = self.gap @ space
        if weights.norm() <= _TOLERANCE * self.gap.norm():  # The nearest coordinate axis stands in for it.
            nearness = space.square().sum(1)
            weights = space[nearness >= nearness.max() - _TOLERANCE][0]
        return (space @ (weights / weights.norm())).float()


def ledoit_wolf(centred: Tensor, width: int) -> Tensor:
    """Returns scikit-learn's Ledoit–Wolf covariance of rows [N, m], given in m of `width` coordinates.

    The shrinkage depends only on lengths and angles, which orthonormal coordinates keep.
    """
    count = len(centred)
    covariance = centred.T @ centred / count
    variance = covariance.trace() / width
    squared_norm = covariance.square().sum()
    noise = (centred.square().sum(1).square().mean() - squared_norm) / count
    distance = squared_norm - width * variance.square()
    shrinkage = torch.where(distance > 0, noise / distance, 1.0).clamp(_MIN_SHRINKAGE, 1)
    covariance *= 1 - shrinkage
    covariance.diagonal().add_(shrinkage * variance)
    return covariance


def _mean_gap(first: Tensor, second: Tensor) -> Tensor:
    gap = first.double().mean(0) - second.double().mean(0)
    if not gap.isfinite().all():
        raise ValueError("Each class needs at least one row, and finite values.")
    return gap


def _centred(rows: Tensor) -> Tensor:
    # Subtracting a row first makes constant columns exactly zero, where the mean alone leaves rounding.
    shifted = rows.double() - rows[0].double()
    return shifted - shifted.mean(0)
