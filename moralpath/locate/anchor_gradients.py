"""Which way, in each layer, moves the word that follows the anchor."""

from dataclasses import dataclass

from moralpath import engine
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorGradients(Job):
    """Records the gradients of the anchor's log-odds and mass at every layer, with the residuals there."""

    stage, known_as = "gradients", "stages.gradients:collect"

    def compute(self, workbench: Workbench) -> Contents:
        prompts = engine.AnchoredPrompts.of(workbench.model, self.rows or ())
        log_odds, *states = engine.anchor_gradients(prompts)
        arrays = {
            name: Array(values, f"row layer {'framework ' * (values.ndim - 3)}width", split="layer")
            for name, values in zip(("residual", "gradient", "mass_gradient"), states, strict=True)
        }
        return Contents({"log_odds": Array(log_odds, "row" + " framework" * (log_odds.ndim - 1)), **arrays})


@once_per_study
def anchor_gradients(study: Study) -> Job:
    rows = study.corpus.in_every_name_order(study.corpus.fit, study.config.prompts.wordings)
    return AnchorGradients(label="anchor", model=study.model, rows=rows, chunk=32)
