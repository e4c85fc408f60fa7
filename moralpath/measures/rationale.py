"""The rationale score: which framework's matched reasons the model prefers, with no framework named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING

from moralpath import engine, maths
from moralpath.data.prompts import Question, bare_prompt
from moralpath.locate.readout import MatchedReasons, from_matched_reasons
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.measures.trend import Trend
from moralpath.pipeline.jobs import derived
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
    influence: list[list[float]]
    """See `InfluenceResult`."""


@dataclass(frozen=True)
class InfluenceResult(Result):
    """For three frameworks or more. Its items are the diagonals of each dilemma's matrix."""

    influence: list[list[float]]
    """[weight, reasons]: at the first one's corner, the nats that the second one's reasons gain over the
    unsteered model's, less the mean gain of all reasons."""
    influence_ci: list[list[list[float]]]
    prompted_influence: list[list[float]]
    """The same, from asking for each framework."""
    swing: float
    """At a corner, the gain of its own reasons less that of the others'."""
    swing_ci: list[float]
    prompted_swing: float


@dataclass(frozen=True)
class Rationale(Measure):
    """Each dilemma has two reasons of every framework, which continue a neutral opening."""

    pair_only = False

    def rows(self, study: Study) -> Sequence[Question]:
        config, texts = study.config, study.corpus.scored[: study.config.sizes.rationale]

        def rows(reasons: MatchedReasons) -> list[Question]:
            turns, opening = cycle(reasons), config.prompts.reason_opening
            return [Question((bare_prompt(text),), opening, (*next(turns), *next(turns))) for text in texts]

        return from_matched_reasons(study, "reasons", rows) if texts and config.data.reasons else []

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        def prompted(rows: Sequence[Question]) -> list[Question]:
            """In the order of α, so the last framework first."""
            return [row._replace(prompts=study.corpus.one_sided(row.prompts[0].body)[::-1]) for row in rows]

        return {"prompted": derived(prompted, rows := self.rows(study)), "unsteered": rows}

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """The log-likelihood of the opening followed by each reason."""
        answer = model.chat.answer
        tails = [
            [answer(f"{row.opening} {text}") for text in row.options] for row in rows for _ in row.prompts
        ]
        return Array(
            engine.log_likelihoods(model.packed, model.encode(rows), tails, sweep), "row setting reason"
        )

    def summarise(self, scores: Scores) -> Result:
        import numpy as np

        if len(scores.mixes[0]) > 2:
            return _influence(scores)
        items, told = preference(scores.values), preference(scores.references["prompted"])
        swings = np.stack([items[:, -1] - items[:, 0], told[:, -1] - told[:, 0]], 1)
        share, interval = maths.ratio(swings.mean(0)), maths.bootstrap(swings, maths.ratio)
        influence = _gains(scores.values[:, [-1, 0]], scores).mean(0).tolist()
        return RationaleResult.of(
            items, share=share, share_ci=interval, prompted=told.mean(0).tolist(), influence=influence
        )

    @property
    def columns(self) -> Sequence[Column]:
        return [
            Column("score", "Rationale score, in nats,", plot=Plot("Rationale score", "nats", "reasoning"))
        ]


def _gains(at_corners: np.ndarray, scores: Scores) -> np.ndarray:
    """From the log-likelihoods [items, N, reasons] to each item's matrix [items, N, N]."""
    gains = at_corners - scores.references["unsteered"]
    by_framework = gains.reshape(*gains.shape[:2], -1, gains.shape[1]).mean(2)
    return by_framework - by_framework.mean(-1, keepdims=True)


def _influence(scores: Scores) -> InfluenceResult:
    count = len(scores.mixes[0])
    steered, told = (
        _gains(scores.values[:, :count], scores),
        _gains(scores.references["prompted"][:, ::-1], scores),
    )
    # Each row sums to zero, so the other reasons' mean follows from the diagonal.
    swings, told_swings = (own.trace(0, 1, 2) / (count - 1) for own in (steered, told))
    return InfluenceResult(
        items=steered.diagonal(0, 1, 2),
        influence=steered.mean(0).tolist(),
        influence_ci=maths.bootstrap(steered),
        prompted_influence=told.mean(0).tolist(),
        swing=float(swings.mean()),
        swing_ci=maths.bootstrap(swings),
        prompted_swing=float(told_swings.mean()),
    )


def preference(log_likelihoods: np.ndarray) -> np.ndarray:
    """For the first framework's reasons. They alternate with the second's along the last axis."""
    return (log_likelihoods[..., 0::2] - log_likelihoods[..., 1::2]).mean(-1)


RATIONALE = Rationale("rationale", chunk=12)
