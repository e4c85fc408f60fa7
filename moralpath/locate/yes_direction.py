"""Which way, in each head, makes the model say Yes to anything."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from moralpath.pipeline.jobs import Job, LoopJob
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench

if TYPE_CHECKING:
    from lightning import LightningModule


@dataclass(frozen=True, eq=False, kw_only=True)
class YesGradients(LoopJob):
    """Rows come in pairs, an action and its opposite, so that their mean says nothing of the dilemma."""

    stage = "gradients"

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import YesGradientExtraction

        return YesGradientExtraction(workbench.model)


@once_per_study
def yes_gradients(study: Study) -> Job:
    rows = study.corpus.opposed_questions(study.corpus.actions["fit"], study.config.prompts.yes_no)
    return YesGradients(label="yes", model=study.model, rows=rows, chunk=32)
