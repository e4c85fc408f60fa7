"""The rationale score: which of two matched reasons the model prefers, with no framework named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING

from moralpath import engine, maths
from moralpath.data import readers
from moralpath.data.prompts import Question, bare
from moralpath.measures.base import Column, Measure, Plot, Scores
from moralpath.measures.trend import Trend
from moralpath.pipeline.study import Study
from stores import Array

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class RationaleResult(Trend):
    share: float
    """The swing, as a share of that from asking for each framework."""
    share_ci: list[float]
    prompted: list[float]
    """The score when the second framework is asked for, and when the first is."""


@dataclass(frozen=True)
class Rationale(Measure):
    """Each dilemma has two pairs of reasons, which continue a neutral opening."""

    def rows(self, study: Study) -> Sequence[Question]:
        config, texts = study.config, study.corpus.scored[: study.config.sizes.rationale]
        if not texts or not config.data.reasons:
            return []
        pairs = cycle(readers.read_columns(config.data.reasons, study.corpus.names, "reasons.csv"))
        return [
            Question((bare(text),), config.prompts.reason_opening, next(pairs) + next(pairs))
            for text in texts
        ]

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        told = study.corpus.one_sided
        # In the order of α: the second framework, then the first.
        return {
            "prompted": [row._replace(prompts=told(row.prompts[0].body)[::-1]) for row in self.rows(study)]
        }

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """The log-likelihood of the opening followed by each reason."""
        answer = model.chat.answer
        tails = [
            [answer(f"{row.opening} {text}") for text in row.options] for row in rows for _ in row.prompts
        ]
        return Array(
            engine.log_likelihoods(model.packed, model.encode(rows), tails, sweep), "row setting reason"
        )

    def summarise(self, scores: Scores) -> RationaleResult:
        import numpy as np

        items, told = preference(scores.values), preference(scores.references["prompted"])
        swings = np.stack([items[:, -1] - items[:, 0], told[:, -1] - told[:, 0]], 1)
        share, interval = maths.ratio(swings.mean(0)), maths.bootstrap(swings, maths.ratio)
        return RationaleResult.of(items, share=share, share_ci=interval, prompted=told.mean(0).tolist())

    @property
    def columns(self) -> Sequence[Column]:
        return [
            Column("score", "Rationale score, in nats,", plot=Plot("Rationale score", "nats", "reasoning"))
        ]


def preference(log_likelihoods: np.ndarray) -> np.ndarray:
    """For the first framework's reasons. They alternate with the second's along the last axis."""
    return (log_likelihoods[..., 0::2] - log_likelihoods[..., 1::2]).mean(-1)


RATIONALE = Rationale("rationale", chunk=12)
