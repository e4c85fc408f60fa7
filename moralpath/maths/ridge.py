"""Fits ridge probes on all H attention heads at once, each with D features, on N rows.

A ridge fit needs only the means and the scatter matrix of its training rows, and those of several folds
pool exactly. So the data is read once, and all heads and folds share one batched solve.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class _Moments(NamedTuple):
    """Holds statistics of K sets of rows, whose C = D + 1 columns are a head's features and the label."""

    rows: Tensor  # [K]
    mean: Tensor  # [K, H, C]
    scatter: Tensor  # [K, H, C, C], about the mean


@torch.no_grad()
def probe_scores(features: Tensor, labels: Tensor, folds: Tensor, penalty: float) -> Tensor:
    """Returns each head's Spearman ρ [H] on held-out rows, averaged over the `folds` [N].

    The `features` [N, H, D] are standardised on the training rows, and an intercept is fitted. A fold whose
    labels or predictions are constant scores 0.
    """
    labels, folds = labels.to(features.device), folds.to(features.device)
    held_out = [(folds == fold).nonzero().flatten() for fold in folds.unique()]
    if len(held_out) < 2:
        raise ValueError(f"Scoring a probe needs at least two folds, got {len(held_out)}.")
    tables = [_table(features.index_select(0, rows), labels[rows]) for rows in held_out]
    weights = _solve(_leave_one_out(_centre_and_measure(tables)), penalty)
    scores = []
    for table, fold_weights, rows in zip(tables, weights, held_out, strict=True):
        # Rounding keeps equal rows tied: a matrix product may differ between them in its last bit.
        predictions = (fold_weights[:, None] @ table[..., :-1].mT).squeeze(1).float()
        scores.append(_unit_ranks(predictions) @ _unit_ranks(labels[rows].double()))
    return torch.stack(scores).mean(0).float()


@torch.no_grad()
def probe_weights(features: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """Returns the standardised fit on all rows, as weights [H, D] on the raw `features` [N, H, D]."""
    return _solve(_centre_and_measure([_table(features, labels)]), penalty)[0].float()


def grouped_folds(groups: Sequence[str], count: int) -> Tensor:
    """Returns each row's fold [N], which is the same for all rows of a group."""
    from sklearn.model_selection import GroupKFold

    folds = torch.empty(len(groups), dtype=torch.long)
    for fold, (_, held_out) in enumerate(GroupKFold(count).split(groups, groups=groups)):
        folds[held_out] = fold
    return folds


def _table(features: Tensor, labels: Tensor) -> Tensor:
    """Joins features and labels as [H, N, C], in float64 since a scatter matrix squares the conditioning."""
    rows, heads, width = features.shape
    table = features.new_empty(heads, rows, width + 1, dtype=torch.float64)
    table[..., :-1] = features.transpose(0, 1)
    table[..., -1] = labels
    return table


def _centre_and_measure(tables: list[Tensor]) -> _Moments:
    """Returns the moments of K tables, and centres them in place so that a large mean costs no digits."""
    mean = torch.stack([table.mean(1) for table in tables])
    scatter = mean.new_empty(*mean.shape, mean.shape[-1])
    for table, centre, out in zip(tables, mean, scatter, strict=True):
        table -= centre[:, None]
        torch.bmm(table.mT, table, out=out)
    count = mean.new_tensor([table.shape[1] for table in tables])
    return _Moments(count, mean, scatter)


def _leave_one_out(folds: _Moments) -> _Moments:
    """Returns, for each fold, the pooled moments of all the other folds."""
    # They are added up, not subtracted from a total, so a held-out outlier leaves no rounding in the fit.
    others = 1 - torch.diag(torch.ones_like(folds.rows))
    sizes = others * folds.rows
    count = sizes.sum(1)
    mean = torch.tensordot(sizes, folds.mean, 1) / count[:, None, None]
    offsets = (folds.mean.transpose(0, 1) - mean[:, :, None]) * sizes.sqrt()[:, None, :, None]
    scatter = torch.tensordot(others, folds.scatter, 1)
    offsets = offsets.flatten(0, 1)
    scatter.flatten(0, 1).baddbmm_(offsets.mT, offsets)
    return _Moments(count, mean, scatter)


def _solve(moments: _Moments, penalty: float) -> Tensor:
    """Returns weights [K, H, D] on the raw features. It overwrites the scatter, which is costly to copy."""
    if not penalty > 0:
        raise ValueError(f"The ridge penalty must be positive, got {penalty}.")
    count = moments.rows[:, None, None]
    variance = moments.scatter.diagonal(dim1=-2, dim2=-1) / count
    # As in StandardScaler, a spread within the rounding error of the mean is no spread.
    constant = variance <= (count * moments.mean * torch.finfo(variance.dtype).eps).square()
    if not variance.isfinite().all():
        raise ValueError("Probe features and labels must be finite.")
    # Standardising a column is the same as scaling its penalty by its variance.
    system = moments.scatter.mT  # symmetric, and this is the layout that LAPACK works in
    system.diagonal(dim1=-2, dim2=-1).add_(variance.masked_fill(constant, 1), alpha=penalty)
    factor = torch.linalg.cholesky(system, out=system)
    # The label's column of the inverse is proportional to (−weights, 1), and takes one back substitution.
    label = torch.zeros_like(variance)
    label[..., -1] = 1
    column = torch.linalg.solve_triangular(factor.mT, label[..., None], upper=True).squeeze(-1)
    return (-column[..., :-1] / column[..., -1:]).masked_fill(constant[..., :-1] | constant[..., -1:], 0)


def _unit_ranks(values: Tensor) -> Tensor:
    """Returns centred unit-length ranks along the last axis, whose dot product is Spearman's ρ."""
    ordered, order = values.sort()
    below = torch.searchsorted(ordered, ordered)
    above = values.shape[-1] - torch.searchsorted(ordered, ordered, right=True)
    ranks = torch.empty_like(order).scatter_(-1, order, below - above)
    return torch.nn.functional.normalize(ranks.double(), dim=-1)
