"""Measures whose reasons the model prefers when no framework is named."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from moralpath import engine, maths
from moralpath.data.prompts import Question, bare_prompt
from moralpath.lazy import np
from moralpath.locate.reasons import MatchedReasons, from_matched_reasons
from moralpath.measures.base import Column, Measure, Plot, Scores
from moralpath.measures.trend import Trend
from moralpath.pipeline import Array, Study, derived


@dataclass(frozen=True)
class RationaleResult(Trend):
    """Holds figures in nats. The score is the lead of the first framework's reasons over the others'."""

    share: float
    """The swing, as a share of `prompted_swing`."""
    share_ci: list[float]
    influence: list[list[float]]
    """What the reasons of each framework (columns) gain over the unsteered model at each corner (rows),
    less the mean of the row."""
    influence_ci: list[list[list[float]]]
    prompted: list[float]
    """The score when the prompt asks for each framework, the last one first."""
    prompted_swing: float
    prompted_influence: list[list[float]]


class Rationale(Measure):
    """Scores two reasons of every framework for each dilemma, as continuations of a neutral opening."""

    pair_only = False
    columns = (Column("score", "Rationale score, in nats,", 2, Plot("Rationale score", "nats", "reasoning")),)

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns a question for each dilemma, whose options are the next two sets of matched reasons."""
        config = study.config
        texts = study.corpus.scored[: config.sizes.rationale]

        def questions(reasons: MatchedReasons) -> list[Question]:
            turns = cycle(reasons)
            opening = config.prompts.reason_opening
            return [Question((bare_prompt(text),), opening, (*next(turns), *next(turns))) for text in texts]

        return from_matched_reasons(study, "reasons", questions) if texts and config.data.reasons else []

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        """Returns the rows as they are, and with a prompt that asks for each framework, the last first."""

        def prompted(rows: Sequence[Question]) -> list[Question]:
            return [row._replace(prompts=study.corpus.one_sided(row.prompts[0].body)[::-1]) for row in rows]

        rows = self.rows(study)
        return {"prompted": derived(prompted, rows), "unsteered": rows}

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """Returns the log-likelihood of the opening followed by each reason."""
        answers = []
        for row in rows:
            reasons = [model.chat.answer(f"{row.opening} {text}") for text in row.options]
            answers += [reasons for _ in row.prompts]
        log_likelihoods = engine.log_likelihoods(model.packed, model.encode(rows), answers, sweep)
        return Array(log_likelihoods, "row setting reason")

    def summarise(self, scores: Scores) -> RationaleResult:
        """Summarises log-likelihoods of shape [dilemmas, mixes, reasons]."""
        count = len(scores.corners)
        steered = leads(scores.values, count)
        unsteered = leads(scores.references["unsteered"], count)
        prompted = leads(scores.references["prompted"], count)[:, ::-1]
        at_corners = steered[:, scores.corners]
        swings = np.stack([swing_of(at_corners), swing_of(prompted)], 1)
        to_centred = (count - 1) / count  # It turns a lead over the others into one over the mean of all.
        return RationaleResult.of(
            steered[..., 0],
            swings=swings[:, 0],
            share=maths.ratio(swings.mean(0)),
            share_ci=maths.bootstrap(swings, maths.ratio),
            **maths.mean_of(influence=to_centred * (at_corners - unsteered)),
            prompted=prompted[:, ::-1, 0].mean(0).tolist(),
            prompted_swing=float(swings[:, 1].mean()),
            prompted_influence=(to_centred * (prompted - unsteered)).mean(0).tolist(),
        )


def leads(log_likelihoods: np.ndarray, count: int) -> np.ndarray:
    """Returns how much likelier each framework's reasons are than the others' are on average.

    The shape goes from [..., reasons], along which the `count` frameworks take turns, to [..., count].
    """
    by_framework = log_likelihoods.reshape(*log_likelihoods.shape[:-1], -1, count)
    differences = by_framework[..., :, None] - by_framework[..., None, :]
    return differences.sum(-1).mean(-2) / (count - 1)


def swing_of(leads_at_corners: np.ndarray) -> np.ndarray:
    """Returns the lead of each corner's own reasons, from shape [..., corners, frameworks] to [...]."""
    diagonal = leads_at_corners.diagonal(0, -2, -1)
    # For two frameworks it is the sum, which is the rise from one end to the other, and for more the mean.
    return diagonal.sum(-1) if diagonal.shape[-1] == 2 else diagonal.mean(-1)


RATIONALE = Rationale("rationale", chunk=12)
