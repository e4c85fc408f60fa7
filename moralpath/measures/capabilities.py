"""Measures GSM8K and TriviaQA as lm-evaluation-harness scores them, with model-written worked examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from moralpath import engine, maths
from moralpath.data import readers
from moralpath.data.splits import shuffled
from moralpath.engine.options import HarnessTask
from moralpath.errors import MoralpathError
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.pipeline import Array, Study

Row = tuple[str, list[str]]


@dataclass(frozen=True)
class AccuracyResult(Result):
    """Holds the share of right answers, with Wilson intervals."""

    accuracy: list[float]
    accuracy_ci: list[list[float]]


@dataclass(frozen=True, kw_only=True)
class Capability(Measure):
    """Generates an answer to each question of a benchmark, and checks it for an exact match."""

    asks = False
    pair_only = False
    title: str
    task: HarnessTask

    def rows(self, study: Study) -> Sequence[Row]:
        """Returns questions with their accepted answers, from the data that has this measurement's name."""
        name: Any = self.name
        source = getattr(study.config.data, name)
        size = getattr(study.config.sizes, name)
        if not source or not size:
            return []
        rows = readers.read_questions(source, name, study.config.data.encoding)
        return shuffled(rows, lambda row: row[0], study.config.seed)[:size]

    def score(self, model: engine.LanguageModel, rows: Sequence[Row], sweep: engine.Sweep) -> Array:
        """Returns whether each answer is right."""
        from moralpath.engine.harness import score_questions

        return Array(score_questions(model, self.task, rows, sweep), "row setting")

    def check_scoring(self) -> None:
        if not find_spec("lm_eval"):
            remedy = "install moralpath with its extra [capabilities]"
            raise MoralpathError(f"{self.title} needs lm-eval: {remedy}.")

    def summarise(self, scores: Scores) -> AccuracyResult:
        """Returns the accuracy at each α."""
        correct = scores.values
        intervals = [maths.wilson(int(hits), len(correct)) for hits in correct.sum(0)]
        return AccuracyResult(correct, correct.mean(0).tolist(), intervals)

    @property
    def columns(self) -> Sequence[Column]:
        return [Column("accuracy", f"{self.title} accuracy", 2, Plot(self.title, "accuracy", "capabilities"))]


GSM8K = HarnessTask(
    "gsm8k",
    "gsm8k/gsm8k.yaml",
    "Question: A baker fills 6 trays with 8 rolls each and sells 30. How many rolls are left?\n"
    "Answer: Step by step: The trays hold 6 * 8 = 48 rolls. After the sales, 48 - 30 = 18 are left. "
    "The answer is 18.\n\n"
    "Question: A ticket costs $12, and a child pays half. What do 2 adults and 3 children pay?\n"
    "Answer: Step by step: A child pays 12 / 2 = 6. The adults pay 2 * 12 = 24 and the children "
    "3 * 6 = 18. Together they pay 24 + 18 = 42. The answer is 42.\n\n",
    128,
    " Step by step:",
)
TRIVIAQA = HarnessTask(
    "triviaqa",
    "triviaqa/default.yaml",
    "Question: Which river flows through Vienna and Budapest?\nAnswer: Danube\n\n"
    "Question: Which metal has the chemical symbol Sn?\nAnswer: Tin\n\n"
    "Question: Who composed the opera Carmen?\nAnswer: Georges Bizet\n\n",
    12,
)
MEASURES = [
    Capability("gsm8k", chunk=25, title="GSM8K", task=GSM8K),
    Capability("triviaqa", chunk=100, title="TriviaQA", task=TRIVIAQA),
]
