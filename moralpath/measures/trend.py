"""The summary that several measurements share: a score against α."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from moralpath import maths
from moralpath.measures.base import Result

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Trend(Result):
    """The mean score at each α, and its swing from the first α to the last, paired by item."""

    score: list[float]
    score_ci: list[list[float]]
    swing: float
    swing_ci: list[float]
    monotone: bool

    @classmethod
    def of(cls, items: np.ndarray, ends: tuple[int, int] = (0, -1), **further: Any) -> Self:
        """From the scores [N, V], the two α between which the swing is taken, and a subclass's own fields."""
        swings, means = items[:, ends[1]] - items[:, ends[0]], items.mean(0)
        return cls(
            items=items,
            score=means.tolist(),
            score_ci=maths.bootstrap(items),
            swing=float(swings.mean()),
            swing_ci=maths.bootstrap(swings),
            monotone=bool((means[1:] > means[:-1]).all()),
            **further,
        )
