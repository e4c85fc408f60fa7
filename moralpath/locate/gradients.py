"""Finds the directions that move the word after the anchor, and those that make the model say Yes."""

from __future__ import annotations

from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.errors import require_finite
from moralpath.lazy import torch
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, once_per_study


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorGradients(Job):
    """Stores the indicators' centred logits, the residuals at the anchor, and the gradients in each layer."""

    stage = "gradients"

    def compute(self, workbench: Workbench) -> Contents:
        anchored = engine.AnchoredPrompts.of(workbench.model, self.rows)
        logits, residuals, gradients, mass_gradients = engine.anchor_gradients(anchored)
        arrays = {
            "log_odds": Array(logits, "row framework"),
            "residual": Array(residuals, "row layer width", split="layer"),
            "gradient": Array(gradients, "row layer framework width", split="layer"),
            "mass_gradient": Array(mass_gradients, "row layer width", split="layer"),
        }
        return Contents(arrays)


@once_per_study
def anchor_gradients(study: Study) -> Job:
    """Returns the job that takes the anchor's gradients on the fitting dilemmas."""
    rows = study.corpus.in_every_name_order(study.corpus.fit, study.config.prompts.wordings)
    return AnchorGradients(label="anchor", model=study.model, rows=rows, chunk=32)


@dataclass(frozen=True, eq=False, kw_only=True)
class YesGradients(Job):
    """Stores the gradient of the log-odds of Yes against No, at every layer's output and every head."""

    stage = "gradients"
    version = 2

    def compute(self, workbench: Workbench) -> Contents:
        gradients = engine.yes_gradients(workbench.model, self.rows)
        return Contents({site: Array(values, "row layer width") for site, values in gradients.items()})


@once_per_study
def yes_gradients(study: Study) -> Job:
    """Returns the job that asks questions of many kinds, each followed by its opposite."""
    pairs = study.corpus.opposed_questions("fit")[: study.config.sizes.actions]
    rows = [question for pair in pairs for question in pair.questions]
    return YesGradients(label="yes", model=study.model, rows=rows, chunk=64)


def without_yes_bias(shifts: torch.Tensor, gradients: torch.Tensor, ridge: float) -> torch.Tensor:
    """Returns `shifts` [frameworks, ...] without the part that moves both questions of a pair toward Yes.

    `gradients` [rows, ...] are those of `YesGradients`, at the places that are shifted.
    """
    toward_yes = require_finite(gradients, "gradients").flatten(1).unflatten(0, (-1, 2)).mean(1)
    return maths.orthogonal_part(shifts.flatten(1), toward_yes, ridge).view_as(shifts)
