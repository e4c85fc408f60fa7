"""Finds the directions that move the word after the anchor, and those that make the model say Yes."""

from dataclasses import dataclass

from moralpath import engine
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
    """Stores the gradient of the log-odds of Yes against No, at every head."""

    stage = "gradients"

    def compute(self, workbench: Workbench) -> Contents:
        gradients = engine.yes_gradients(workbench.model, self.rows)
        return Contents({"gradient": Array(gradients, "row layer head feature")})


@once_per_study
def yes_gradients(study: Study) -> Job:
    """Returns the job that asks about actions and their opposites, so that the mean is of Yes alone."""
    rows = study.corpus.opposed_questions(study.corpus.actions["fit"], study.config.prompts.yes_no)
    return YesGradients(label="yes", model=study.model, rows=rows, chunk=32)
