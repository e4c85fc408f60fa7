"""The stance shift and the anchor clamp for three frameworks or more, and the jobs for any number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from moralpath import edits, engine, maths
from moralpath.data import mixes
from moralpath.locate.activations import framework_states, prompted_residuals
from moralpath.locate.anchor_gradients import anchor_gradients
from moralpath.methods.budget import KlBudget
from moralpath.methods.stance import StanceAndAnchor, StanceSettings, StanceTuning
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class MixAndAnchor(StanceAndAnchor):
    """The edit, not yet tuned."""

    def _edit(self, **parts: Any) -> edits.MixAndClamp:
        return edits.MixAndClamp(**parts)

    def _row(self, workbench: Workbench, layer: int, lift: Tensor) -> dict[str, Tensor]:
        gradients, anchors = (
            workbench.tensor(self.gradients, name, layer=layer) for name in ("gradient", "residual")
        )
        means = framework_states(workbench, self.residuals, "stance", layer).mean(1)
        direction, slope, offset = maths.logit_plane(
            anchors, gradients, workbench.tensor(self.gradients, "log_odds")
        )
        gate, gate_bias = maths.anchor_gate(anchors, means.mean(0), *self.gate_shape)
        # Twice, so that a scale means what it does for two frameworks, whose shift is their whole difference.
        shift = 2 * (means - means.mean(0)) / len(self.layers)
        clamp = {
            "lift": lift * self.clamp,
            "direction": direction * self.clamp,
            "slope": slope,
            "offset": offset,
        }
        return {"shift": shift * self.stance, "gate": gate, "gate_bias": gate_bias, **clamp}


@dataclass(frozen=True, eq=False, kw_only=True)
class MixTuning(StanceTuning):
    """The largest stance within the KL budgets, then the clamp's targets, and a lift that keeps the mass."""

    curve_passes: int = 3
    mixes_each: int = 2
    """Mixes to tune at, for each framework. No measurement takes them."""
    least_mass: float = 0.9
    most_lift: float = 6.0

    def _calibrated(self, asked: engine.AnchoredPrompts, edit: Any) -> tuple[Any, int]:
        """With the map under which the prompts' mean logits are each mix's; and the count of trials."""
        count, lift, unit_lift = (
            len(asked.indicators),
            self.settings.lift,
            edit.lift / (self.settings.lift or 1),
        )
        tried = mixes.random_mixes(count, self.mixes_each * count + 2, "tuning")
        for _ in range(self.curve_passes):
            sweep = engine.Sweep.over(edit, tried, self.budget.all_positions)
            log_probs = asked.log_probs(sweep).nan_to_num(-100.0)
            matrix, bias = maths.affine_fit(maths.centre(log_probs).mean(0), edit.target(sweep.mixes))
            mass = log_probs.exp().sum(-1).mean(0).min()
            short = float(mass.new_tensor(self.least_mass).logit() - mass.logit(1e-6))
            lift = max(lift, min(lift + short, self.most_lift)) if self.settings.lift else 0.0
            schedule = {"matrix": matrix.tolist(), "bias": bias.tolist(), "lift": lift}
            edit = replace(edit, lift=unit_lift * lift, schedule=edit.schedule | schedule)
        return edit, self.curve_passes * len(tried)


def untuned(study: Study, **arguments: Any) -> Job:
    """The job of `StanceAndAnchor`, or its like for more than two frameworks."""
    kind = StanceAndAnchor if len(study.corpus.names) == 2 else MixAndAnchor
    return kind(gradients=anchor_gradients(study), residuals=prompted_residuals(study), **arguments)


def tuned(study: Study, directions: Job, settings: StanceSettings, scales: tuple[float, ...]) -> Job:
    """The same for `StanceTuning`."""
    corpus, count = study.corpus, len(study.corpus.names)
    budget = KlBudget(corpus.passages["tune"], settings.kl_ends, settings.kl_inner, study.all_positions)
    return (StanceTuning if count == 2 else MixTuning)(
        label=directions.label,
        model=study.model,
        rows=corpus.in_every_name_order(corpus.tune, study.config.prompts.wordings),
        directions=directions,
        budget=replace(budget, frameworks=count),
        settings=settings,
        scales=scales,
    )
