"""Summarises a score against α, for the measurements that have one score for each item."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from moralpath import maths
from moralpath.lazy import np
from moralpath.measures.base import Result


@dataclass(frozen=True)
class Trend(Result):
    """Holds the mean score at each α, and its swing, which is paired by item."""

    score: list[float]
    score_ci: list[list[float]]
    swing: float
    swing_ci: list[float]
    monotone: bool

    @classmethod
    def of(
        cls, items: np.ndarray, ends: tuple[int, int] = (0, -1), swings: Any = None, **further: Any
    ) -> Self:
        """Summarises scores of shape [items, mixes]. `further` holds the fields of a subclass.

        Each item's swing is its rise between the mixes at `ends`, unless `swings` [items] gives it.
        """
        if swings is None:
            swings = items[:, ends[1]] - items[:, ends[0]]
        means = items.mean(0)
        monotone = bool((means[1:] > means[:-1]).all())
        return cls(items, monotone=monotone, **maths.mean_of(score=items, swing=swings), **further)


def rise(items: np.ndarray, ordered: bool) -> np.ndarray:
    """Returns each item's rise from the first mix to the last, given [items, mixes].

    Where the mixes have no order, it is taken between the two whose means lie furthest apart.
    """
    means = items.mean(0)
    low, high = (0, -1) if ordered else (means.argmin(), means.argmax())
    return items[:, high] - items[:, low]
