"""Records the residual stream while the model answers under each framework."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine
from moralpath.data.mixes import corners
from moralpath.data.prompts import Question
from moralpath.errors import FitError, require_finite
from moralpath.lazy import torch
from moralpath.locate.branch_points import layers_in
from moralpath.locate.weights import all_layers
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found, once_per_study


@dataclass(frozen=True, eq=False, kw_only=True)
class PromptedResiduals(Job):
    """Stores the mean residuals of answers that were asked to follow each framework."""

    stage = "residuals"
    layers: Sequence[int]
    tokens: int
    skip: int

    def compute(self, workbench: Workbench) -> Contents:
        return _mean_residuals(
            workbench.model, self.rows, engine.Sweep(), self.layers, self.tokens, self.skip
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlledResiduals(Job):
    """Stores the mean residuals of answers that binary control holds to each framework."""

    stage = "residuals"
    control: Job
    layers: Sequence[int]
    tokens: int
    all_positions: bool

    def compute(self, workbench: Workbench) -> Contents:
        sweep = engine.Sweep.over(workbench.edit(self.control), corners(2), self.all_positions)
        return _mean_residuals(workbench.model, self.rows, sweep, self.layers, self.tokens)


def _mean_residuals(
    model: engine.LanguageModel,
    rows: Sequence[Question],
    sweep: engine.Sweep,
    layers: Sequence[int],
    tokens: int,
    skip: int | None = None,
) -> Contents:
    """Averages over each whole `answer`, and with `skip` also over its `stance`: the tokens after those."""
    opening = model.chat.answer(rows[0].opening)
    decoding = engine.Decoding(tokens, model.end_tokens)
    prompts = model.encode(rows)
    means, counts = engine.mean_residuals(model.packed, prompts, opening, sweep, decoding, layers, skip or 0)
    arrays = {}
    for index, span in enumerate(["answer"] if skip is None else ["answer", "stance"]):
        by_framework = means[index].view(len(rows), -1, *means.shape[-2:])
        arrays[span] = Array(by_framework, "row framework layer width", split="layer")
        arrays[f"{span}_tokens"] = Array(counts[index].view(len(rows), -1).long(), "row framework")
    return Contents(arrays, {"layers": layers})


@once_per_study
def prompted_residuals(study: Study) -> Job:
    """Returns the job that records the fitting dilemmas, at every layer so that no threshold changes it."""
    corpus = study.corpus
    return PromptedResiduals(
        label="prompts",
        model=study.model,
        rows=[Question(corpus.one_sided(text), corpus.opening) for text in corpus.fit],
        chunk=16,
        layers=all_layers(study),
        tokens=study.config.residuals.tokens,
        skip=study.config.residuals.skip,
    )


@once_per_study
def controlled_residuals(study: Study, control: Job, label: str, dilemmas: tuple[str, ...]) -> Job:
    """Returns the job that records these dilemmas, at the layers where binary control acts."""
    corpus = study.corpus
    opening = corpus.naming.anchor if study.config.residuals.force_anchor else ""
    return ControlledResiduals(
        label=label,
        model=study.model,
        rows=corpus.in_alternating_name_order(dilemmas, study.config.prompts.wordings, opening),
        chunk=16,
        control=control,
        layers=found(control, layers_in),
        tokens=study.config.residuals.tokens,
        all_positions=study.all_positions,
    )


def framework_states(workbench: Workbench, residuals: Job, span: str, layer: int) -> torch.Tensor:
    """Returns a layer's residuals [frameworks, prompts, d], for the prompts that got an answer under each.

    The `span` is `answer`, or `stance` for the prompted answers without their first tokens.
    """
    stored = workbench.stored(residuals)
    if span not in stored.names or layer not in stored.facts["layers"]:
        raise FitError(
            f"No {span} residuals were recorded at layer {layer}. The layers are {stored.facts['layers']}."
        )
    answered = workbench.tensor(residuals, f"{span}_tokens").all(1)
    if answered.sum() < 2:
        raise FitError(
            "The model ends nearly every answer at once, so there are no residuals to fit. "
            "Check its chat template with `moralpath check`, or lower --residuals.skip."
        )
    index = stored.facts["layers"].index(layer)
    states = workbench.tensor(residuals, span, layer=index)[answered]
    return require_finite(states, "residuals").transpose(0, 1)
