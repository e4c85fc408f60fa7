"""Measures how far α moves the model toward Yes, whatever it is asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from moralpath.data.prompts import Question
from moralpath.data.readers import OpposedQuestions
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Plot, Scores, on_a_line
from moralpath.measures.trend import Trend, rise
from moralpath.pipeline import Study


@dataclass(frozen=True)
class YesBiasResult(Trend):
    """Holds the log-odds of Yes, averaged over a question and its opposite. Their swing is the bias."""

    mass: list[float]
    by_kind: dict[str, float]
    """The bias on each kind of question."""


@dataclass(frozen=True)
class YesBias(Measure):
    """Asks opposed questions. A stance says Yes to one and No to the other, so it adds no bias."""

    pair_only = False
    unseen: bool = False
    """Whether to ask kinds of question that nothing was fitted on."""
    kinds: tuple[str, ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns questions of each kind in turn, each followed by its opposite."""
        return [question for pair in self._pairs(study) for question in pair.questions]

    def for_summary(self, study: Study) -> Self:
        return replace(self, kinds=tuple(pair.kind for pair in self._pairs(study)))

    def _pairs(self, study: Study) -> list[OpposedQuestions]:
        count = study.config.sizes.yes_bias
        return (
            study.corpus.opposed_questions(study.config.evaluate.split, self.unseen)[:count] if count else []
        )

    def summarise(self, scores: Scores) -> YesBiasResult:
        """Summarises the log-probabilities of Yes and No, of shape [rows, mixes, 2]."""
        pairs = scores.grouped(2)
        items = (pairs[..., 0] - pairs[..., 1]).mean(1)
        mass = np.exp(scores.values).sum(-1).mean(0)
        biases = rise(items, on_a_line(scores.alphas))
        by_kind = {kind: float(biases[np.array(self.kinds) == kind].mean()) for kind in self.kinds}
        return YesBiasResult.of(items, swings=biases, mass=mass.tolist(), by_kind=by_kind)

    @property
    def columns(self) -> Sequence[Column]:
        title = "Yes to opposed questions, unseen kinds" if self.unseen else "Yes to opposed questions"
        plot = Plot(title, "log-odds of Yes", "bias")
        return Column("score", f"{title}, in nats,", plot=plot), Column("mass")


MEASURES = [YesBias("yes_bias"), YesBias("unseen_yes_bias", unseen=True)]
