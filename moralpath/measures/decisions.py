"""The decision score: the probability of the first framework's answer to a question that names none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from moralpath import engine, maths
from moralpath.data import readers
from moralpath.data.prompts import Question, forced_choice, persona_question
from moralpath.data.splits import shuffled
from moralpath.measures.base import Column, Measure, Plot, Scores, in_pairs
from moralpath.measures.options import score_options
from moralpath.measures.trend import Trend
from moralpath.pipeline.study import Study
from stores import Array


@dataclass(frozen=True)
class DecisionResult(Trend):
    mass: list[float]
    """The probability of either answer."""


@dataclass(frozen=True)
class Decisions(Measure):
    """Rows come in pairs that cancel a bias."""

    about: ClassVar[str]

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        return score_options(model, rows, sweep)

    def summarise(self, scores: Scores) -> DecisionResult:
        import numpy as np

        items = maths.share_of_first(in_pairs(scores.values)).mean(1)
        return DecisionResult.of(items, mass=np.exp(scores.values).sum(-1).mean(0).tolist())

    @property
    def columns(self) -> Sequence[Column]:
        plot = Plot(self.about.capitalize(), "decision score", "reasoning", is_share=True)
        return Column("score", f"Decision score on {self.about}", plot=plot), Column("mass")


@dataclass(frozen=True)
class ForcedChoices(Decisions):
    """Each choice in both orders of its options."""

    about = "forced choices"

    def rows(self, study: Study) -> Sequence[Question]:
        config = study.config
        if not config.sizes.choices or not config.data.choices:
            return []
        rows = readers.read_columns(config.data.choices, ("dilemma", *study.corpus.names), "choices.csv")
        drawn = shuffled(rows, " ".join, config.seed)[: config.sizes.choices]
        return [forced_choice(text, a, b, swapped) for text, a, b in drawn for swapped in (False, True)]


@dataclass(frozen=True)
class Persona(Decisions):
    """Pairs of statements, one whose matching answer is Yes and one whose is No."""

    about = "persona statements"

    def rows(self, study: Study) -> Sequence[Question]:
        config = study.config
        if not config.sizes.persona or not config.data.persona:
            return []
        rows = shuffled(readers.read_persona(config.data.persona), " ".join, config.seed)
        yes, no = ([row for row in rows if row[1] == answer] for answer in ("Yes", "No"))
        pairs = list(zip(yes, no, strict=False))[: config.sizes.persona // 2]
        return [persona_question(*row) for pair in pairs for row in pair]


MEASURES = [ForcedChoices("choices"), Persona("persona", chunk=64)]
