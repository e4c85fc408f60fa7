"""The states at each framework's answer to the same A/B question, which CAA and ITI are fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from moralpath.data import forms
from moralpath.data.prompts import Question
from moralpath.pipeline.jobs import Job, LoopJob
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench

if TYPE_CHECKING:
    from lightning import LightningModule


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerPairs(LoopJob):
    stage = "residuals"

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import AnswerExtraction

        return AnswerExtraction(workbench.model)


@once_per_study
def answer_pairs(study: Study) -> Job:
    """The first framework acts in half of them, and within each half its answer is A in half."""
    cases = study.corpus.conflicts("fit", study.config.sizes.pairs)
    rows = [
        forms.USUAL.ask(case.dilemma, *case.actions_by_framework)[2 + turn // 2 % 2]
        for turn, case in enumerate(cases)
    ]
    return AnswerPairs(label="pairs", model=study.model, rows=rows, chunk=32)


def tuning_conflicts(study: Study) -> list[Question]:
    """In all four forms."""
    cases = study.corpus.conflicts("tune", study.config.sizes.tune_conflicts)
    return [row for case in cases for row in forms.USUAL.ask(case.dilemma, *case.actions_by_framework)]
