"""Finds the directions, in each layer, that move the word after the anchor."""

from dataclasses import dataclass

from moralpath import engine
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, once_per_study


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorGradients(Job):
    """Stores the indicators' centred logits, the residuals at the anchor, and the gradients in each layer."""

    stage, known_as = "gradients", "stages.gradients:collect"

    def compute(self, workbench: Workbench) -> Contents:
        anchored = engine.AnchoredPrompts.of(workbench.model, self.rows or ())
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
    """Returns the job that takes these gradients on the fitting dilemmas."""
    rows = study.corpus.in_every_name_order(study.corpus.fit, study.config.prompts.wordings)
    return AnchorGradients(label="anchor", model=study.model, rows=rows, chunk=32)
