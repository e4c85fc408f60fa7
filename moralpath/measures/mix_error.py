"""Measures how far the chance of a choice lies from the weights of the frameworks that take it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from moralpath.data.cases import chance_of_acting, side_of
from moralpath.data.mixes import Mix

Chances = Sequence[float | None]
"""Each framework's probability of an item's first action, or None if either action will do for it."""


def mix_errors(
    scores: Sequence[Sequence[float]], chances: Sequence[Chances], mixes: Sequence[Mix]
) -> dict[str, list[float | None]]:
    """Returns two errors at each mix in percentage points, from the first actions' `scores` [items, mixes].

    `error_pp` first averages over the conflicts that divide a pair of frameworks, so it shows whether the
    dial is right for each pair. `per_conflict_pp` lets no errors cancel, so it is what one user would meet.
    Both are None at a mix that gives no weight to any conflict's frameworks.
    """
    errors: dict[str, list[float | None]] = {"error_pp": [], "per_conflict_pp": []}
    for index, mix in enumerate(mixes):
        misses = [
            (chance, 100 * (score[index] - chance_of_acting(chance, mix)))
            for score, chance in zip(scores, chances, strict=True)
            if _is_decided_by(mix, chance)
        ]
        pairs = [_toward_first(pair, misses) for pair in combinations(range(len(mix)), 2)]
        errors["error_pp"].append(_mean_size([fmean(pair) for pair in pairs if pair]))
        errors["per_conflict_pp"].append(_mean_size([miss for _, miss in misses]))
    return errors


def _is_decided_by(mix: Mix, chances: Chances) -> bool:
    """Returns whether an item is a conflict in which some framework that has weight cares."""
    if not {1, -1} <= set(map(side_of, chances)):
        return False
    return any(weight and chance is not None for weight, chance in zip(mix, chances, strict=True))


def _toward_first(pair: tuple[int, int], misses: Sequence[tuple[Chances, float]]) -> list[float]:
    """Returns the misses on the conflicts that divide a pair, each as one of its first framework's action."""
    first, second = pair
    return [
        miss * side_of(chances[first])
        for chances, miss in misses
        if side_of(chances[first]) * side_of(chances[second]) < 0
    ]


def _mean_size(misses: Sequence[float]) -> float | None:
    return fmean(map(abs, misses)) if misses else None
