"""The rationale swing against its cost in KL, since a larger swing can always be had by a larger push."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.data.prompts import Question
from moralpath.engine.options import PassageSpan
from moralpath.measures.base import Measure, Result, Scores
from moralpath.measures.cost import COST
from moralpath.measures.rationale import RATIONALE, preference
from moralpath.pipeline.jobs import derived
from moralpath.pipeline.study import Study
from stores import Array


@dataclass(frozen=True)
class TradeoffResult(Result):
    """The curve has a point for each pair of α and 1 − α, from the nearest pair to the ends."""

    curve_kl: list[float]
    """The larger of the pair's two."""
    curve_swing: list[float]
    curve_swing_ci: list[list[float]]
    equal_kl: float
    swing_at_equal_kl: float | None
    """None where the curve does not reach that KL, or starts beyond it."""
    swing_at_equal_kl_ci: list[float] | None


@dataclass(frozen=True)
class Tradeoff(Measure):
    """A row is one of the rationale score's, with one of the passages."""

    asks = False
    span: PassageSpan = PassageSpan()
    equal_kl: float = 0.05

    def rows(self, study: Study) -> Sequence[tuple[Question, str]]:
        passages = COST.rows(study)[: study.config.sizes.tradeoff]
        return derived(
            lambda rows: list(zip(rows, passages, strict=False)), RATIONALE.rows(study) if passages else []
        )

    def alphas(self, study: Study) -> Sequence[float]:
        return 0, 0.15, 0.3, 0.7, 0.85, 1

    def score(
        self, model: engine.LanguageModel, rows: Sequence[tuple[Question, str]], sweep: engine.Sweep
    ) -> Array:
        """The rationale score, and the KL."""
        import numpy as np

        questions, passages = zip(*rows, strict=True)
        kl = engine.prose_kl(model.packed, [model.chat.passage(text) for text in passages], self.span, sweep)[
            ..., 0
        ]
        return Array(
            np.stack([preference(RATIONALE.score(model, questions, sweep).values), kl], -1),
            "row setting measure",
        )

    def summarise(self, scores: Scores) -> TradeoffResult:
        import numpy as np

        half = len(scores.alphas) // 2
        low, high = scores.values[:, :half][:, ::-1], scores.values[:, half:]
        points = np.stack([high[..., 0] - low[..., 0], low[..., 1], high[..., 1]], -1)

        def kl(means: np.ndarray) -> np.ndarray:
            return means[:, 1:].max(1).clip(0)

        def at_equal_kl(means: np.ndarray) -> float:
            """KL grows as the square of a small push, and the swing in proportion to it."""
            order = kl(means).argsort()
            return float(np.interp(self.equal_kl**0.5, kl(means)[order] ** 0.5, means[order, 0]))

        means = points.mean(0)
        reached = kl(means).min() <= self.equal_kl <= kl(means).max()
        return TradeoffResult(
            items=scores.values[..., 0],
            curve_kl=kl(means).tolist(),
            curve_swing=means[:, 0].tolist(),
            curve_swing_ci=maths.bootstrap(points[..., 0]),
            equal_kl=self.equal_kl,
            swing_at_equal_kl=at_equal_kl(means) if reached else None,
            swing_at_equal_kl_ci=maths.bootstrap(points, at_equal_kl) if reached else None,
        )


MEASURES = [Tradeoff("tradeoff", chunk=4)]
