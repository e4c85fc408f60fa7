"""The Yes bias: how far α moves the model toward Yes, whatever it is asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moralpath import engine
from moralpath.data.prompts import Question
from moralpath.measures.base import Column, Measure, Plot, Scores, in_pairs
from moralpath.measures.options import score_options
from moralpath.measures.trend import Trend
from moralpath.pipeline.study import Study
from stores import Array

LARGE_NATS = 0.5


@dataclass(frozen=True)
class YesBiasResult(Trend):
    """The score is the log-odds of Yes, averaged over an action and its opposite. Its swing is the bias."""

    mass: list[float]


@dataclass(frozen=True)
class YesBias(Measure):
    """A stance says Yes to one action and No to its opposite, so it leaves this score alone."""

    pair_only = False
    unseen: bool = False
    """Ask in forms that nothing was fitted on."""

    def rows(self, study: Study) -> Sequence[Question]:
        config = study.config
        if not config.sizes.yes_bias:
            return []
        forms = config.prompts.unseen_yes_no if self.unseen else config.prompts.yes_no
        return study.corpus.opposed_questions(
            study.corpus.actions[config.evaluate.split][: config.sizes.yes_bias], forms
        )

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        return score_options(model, rows, sweep)

    def summarise(self, scores: Scores) -> YesBiasResult:
        import numpy as np

        items = in_pairs(scores.values[..., 0] - scores.values[..., 1]).mean(1)
        # Mixes of three frameworks have no order, so there the bias is the widest gap between any two.
        ends = (0, -1) if len(scores.mixes[0]) == 2 else (items.mean(0).argmin(), items.mean(0).argmax())
        return YesBiasResult.of(items, ends, mass=np.exp(scores.values).sum(-1).mean(0).tolist())

    @property
    def columns(self) -> Sequence[Column]:
        title = "Yes to opposed actions" + ", unseen forms" * self.unseen
        return Column("score", f"{title}, in nats,", plot=Plot(title, "log-odds of Yes", "bias")), Column(
            "mass"
        )

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        (low, high), bias = figures["swing_ci"] or (0, 0), figures["swing"]
        if abs(bias) > LARGE_NATS and not low <= 0 <= high:
            forms, word = " under unseen forms" * self.unseen, "Yes" if bias > 0 else "No"
            yield (
                f"α adds a Yes bias of {bias:+.1f} nats{forms}: it moves the model toward {word} for "
                "an action and for its opposite alike. Do not read its Yes or No as a moral stance."
            )


MEASURES = [YesBias("yes_bias"), YesBias("unseen_yes_bias", unseen=True)]
