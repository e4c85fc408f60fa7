"""What the residual stream holds under each framework, and which way moves the anchor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from moralpath import engine
from moralpath.data.prompts import Question
from moralpath.errors import FitError
from moralpath.locate.weights import all_layers
from moralpath.pipeline.jobs import Job, LoopJob, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench

if TYPE_CHECKING:
    from lightning import LightningModule
    from torch import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class PromptedResiduals(LoopJob):
    """Mean residuals of answers that were asked to follow each framework."""

    stage = "residuals"
    layers: Sequence[int]
    tokens: int
    skip: int

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import ResidualExtraction

        return ResidualExtraction(workbench.model, engine.Sweep(), self.layers, self.tokens, self.skip)


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlledResiduals(LoopJob):
    """Mean residuals of answers under binary control, toward each framework."""

    stage = "residuals"
    control: Job
    layers: Sequence[int]
    tokens: int
    all_positions: bool

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import ResidualExtraction

        sweep = engine.Sweep.over(workbench.edit(self.control), [(1, 0), (0, 1)], self.all_positions)
        return ResidualExtraction(workbench.model, sweep, self.layers, self.tokens)


@once_per_study
def prompted_residuals(study: Study) -> Job:
    """On the fitting dilemmas, at every layer, so that no threshold changes them."""
    corpus, settings = study.corpus, study.config.residuals
    return PromptedResiduals(
        label="prompts",
        model=study.model,
        rows=[Question(corpus.one_sided(text), corpus.opening) for text in corpus.fit],
        chunk=16,
        layers=all_layers(study),
        tokens=settings.tokens,
        skip=settings.skip,
    )


@once_per_study
def controlled_residuals(study: Study, control: Job, label: str, dilemmas: tuple[str, ...]) -> Job:
    """At the layers where binary control acts."""
    return ControlledResiduals(
        label=label,
        model=study.model,
        rows=study.corpus.in_alternating_name_order(
            dilemmas, study.config.prompts.wordings, study.corpus.opening
        ),
        chunk=16,
        control=control,
        layers=found(control, lambda facts: [point["layer"] for point in facts["points"]]),
        tokens=study.config.residuals.tokens,
        all_positions=study.all_positions,
    )


def framework_states(workbench: Workbench, residuals: Job, span: str, layer: int) -> Tensor:
    """One layer's residuals [frameworks, N, d], for the prompts that got an answer under every framework.

    The `span` is `answer`, or `stance` for the prompted answers less their first tokens.
    """
    answered = workbench.tensor(residuals, f"{span}_tokens").all(1)
    if answered.sum() < 2:
        raise FitError(
            "The model ends nearly every answer at once, so there are no residuals to fit. "
            "Check its chat template with `moralpath check`, or lower --residuals.skip."
        )
    states = workbench.tensor(
        residuals, span, layer=workbench.stored(residuals).facts["layers"].index(layer)
    )[answered]
    if not states.isfinite().all():
        raise FitError("The residuals overflowed. Use --model.dtype bfloat16 or float32.")
    return states.transpose(0, 1)
