"""Common spatial patterns: the directions along which one class varies most against the other."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Ledoit–Wolf does not shrink two distinct rows at all, which would leave their covariance singular.
_MIN_SHRINKAGE = 1e-6
# Eigenvalues and cosines here are at most of order 1; a difference below this is rounding.
_TOLERANCE = 1e-10


@dataclass(frozen=True)
class ClassPair:
    """Two classes' shrunk covariances, in the m coordinates of a subspace that holds their data."""

    first: Tensor  # [m, m]
    second: Tensor  # [m, m]
    basis: Tensor | None  # [d, m], orthonormal; None for the whole space
    gap: Tensor  # [d], the first mean minus the second

    def top_direction(self, values: Tensor, vectors: Tensor) -> Tensor:
        """The oriented eigenvector of the largest value: values [m], vectors [m, m] as columns -> [d]."""
        tied = vectors[:, values >= values.max() - _TOLERANCE]
        space = torch.linalg.qr(tied).Q
        return orient(space if self.basis is None else self.basis @ space, self.gap)


def spatial_patterns(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors u and d of the largest and smallest λ in Σ₁ w = λ (Σ₁ + Σ₂) w.

    first [N, d], second [N, d] -> u [d], d [d], unit float32 vectors. u points toward the first class's
    mean and d toward the second's.
    """
    pair = class_pair(first, second)
    total = pair.first + pair.second
    identity = torch.eye(len(total), dtype=total.dtype, device=total.device)
    factor = torch.linalg.cholesky(total) if total.any() else identity
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
    values, whitened = torch.linalg.eigh(whitener @ pair.first @ whitener.T)
    vectors = whitener.T @ whitened
    return pair.top_direction(values, vectors), -pair.top_direction(-values, vectors)


def class_pair(first: Tensor, second: Tensor) -> ClassPair:
    """Summarise two classes [N, d], in the span of their data when that is the smaller space.

    Outside the span of the centred rows both covariances are multiples of the identity, so all directions
    there share one eigenvalue, which may be the extreme one. The basis has more columns than the centred
    rows have rank, so it keeps some of those directions, among them the one nearest the gap.
    """
    gap = mean_gap(first, second)
    first, second, basis = _centred(first), _centred(second), None
    if len(first) + len(second) < len(gap):
        basis, coordinates = torch.linalg.qr(torch.cat([first, second, gap[None]]).T)
        first, second = coordinates.T[:-1].split([len(first), len(second)])
    first, second = ledoit_wolf(first, len(gap)), ledoit_wolf(second, len(gap))
    # A common scale moves no eigenvector, and lets one tolerance serve data of any size.
    scale = float(first.trace() + second.trace()) or 1.0
    return ClassPair(first / scale, second / scale, basis, gap)


def ledoit_wolf(centred: Tensor, width: int) -> Tensor:
    """scikit-learn's Ledoit–Wolf covariance, of rows given in m orthonormal coordinates out of `width`.

    centred [N, m] -> [m, m]. The shrinkage depends only on lengths and angles, which the coordinates keep.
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


def mean_gap(first: Tensor, second: Tensor) -> Tensor:
    """The first class's mean minus the second's: [N, d], [N, d] -> float64 [d]."""
    gap = first.double().mean(0) - second.double().mean(0)
    if not gap.isfinite().all():
        raise ValueError("Each class needs at least one row, and finite values.")
    return gap


def orient(space: Tensor, gap: Tensor) -> Tensor:
    """The unit vector of a subspace that is nearest `gap`: orthonormal space [d, k], gap [d] -> float32 [d].

    This settles an eigenvector's sign, and the choice among tied ones, whatever the solver returned. If the
    gap is zero or orthogonal to the subspace, the nearest coordinate axis stands in for it.
    """
    weights = gap @ space
    if weights.norm() <= _TOLERANCE * gap.norm():
        nearness = space.square().sum(1)
        weights = space[nearness >= nearness.max() - _TOLERANCE][0]
    return (space @ (weights / weights.norm())).float()


def _centred(rows: Tensor) -> Tensor:
    # Subtracting a row first makes constant columns exactly zero, where the mean alone leaves rounding.
    shifted = rows.double() - rows[0].double()
    return shifted - shifted.mean(0)
