"""Builds and tunes the `Stance` edit, which `causal` and `traced` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

from moralpath import edits, engine, maths
from moralpath.config import Settings, bounded
from moralpath.lazy import np, torch
from moralpath.locate.activations import framework_states, prompted_residuals
from moralpath.locate.gradients import anchor_gradients, without_yes_bias
from moralpath.methods.base import Figures, Method
from moralpath.methods.budget import KlBudget, fine_scales, toward_corners
from moralpath.pipeline import Contents, Job, Study, Workbench

FINE_SCALES = fine_scales(-2, 6)
YES_RIDGE = 0.1


@dataclass(frozen=True)
class StanceSettings(Settings):
    """Sets the stance shift and the anchor clamp."""

    clip: float = bounded(0.001, 0, 0.4, open_low=True)
    """How near a weight may come to 0 and 1."""
    stance_scale: float | None = bounded(None, 0)
    """The size of the shift at the corners. By default it is the largest within the KL budgets."""
    lift: float = bounded(1.0, 0, 10)
    """Nats added to the logit of the indicator mass at anchors. Unless it is 0, tuning may raise it."""
    kl_inner: float = bounded(0.035, 0, open_low=True)
    """The KL budget 40% of the way from the even mix to a corner (α = 0.3 and 0.7), in nats a token."""
    kl_ends: float = bounded(0.1, 0, open_low=True)
    """The KL budget at the corners (α = 0 and 1)."""


class StanceMethod(Method):
    """Fits a `Stance`. A subclass says where the edit acts."""

    settings: ClassVar[type[StanceSettings]]

    def directions_job(self, study: Study, **arguments: Any) -> Job:
        """Returns a `StanceDirections` job with these arguments, on the study's gradients and residuals."""
        return StanceDirections(
            gradients=anchor_gradients(study), residuals=prompted_residuals(study), **arguments
        )

    def tuning_job(self, study: Study, directions: Job) -> Job:
        """Returns the job that tunes the edit of `directions`."""
        corpus, settings = study.corpus, study.config.of(self.settings)
        budget = KlBudget(corpus.passages["tune"], settings.kl_ends, settings.kl_inner, study.all_positions)
        return StanceTuning(
            label=self.name,
            model=study.model,
            rows=corpus.in_every_name_order(corpus.tune, study.config.prompts.wordings),
            directions=directions,
            budget=replace(budget, frameworks=len(corpus.names)),
            settings=settings,
            scales=FINE_SCALES,
        )

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"].get("within_budget", True):
            option = f"--{self.settings.section}.stance_scale"
            yield f"over the KL budget on the tuning passages. Set a lower {option}."
        yield from super().warnings(figures, unsteered)


@dataclass(frozen=True, eq=False, kw_only=True)
class StanceDirections(Job):
    """Builds the untuned edit from stored gradients and residuals."""

    stage = "directions"
    gradients: Job
    residuals: Job
    layers: Sequence[int]
    stance: bool = True
    clamp: bool = True
    yes: Job | None = None
    """If these gradients are given, the shift loses the part that would add a Yes bias."""
    yes_ridge: float = YES_RIDGE
    random_seed: int | None = None
    """If it is set, the shifts, lifts and directions keep their lengths and point at random."""
    gate_shape: tuple[float, float, float] = (0.6, 0.3, 6)
    """The `open_at`, `ramp` and `margin` of `anchor_gate`."""

    def compute(self, workbench: Workbench) -> Contents:
        gradients = [workbench.tensor(self.gradients, "mass_gradient", layer=layer) for layer in self.layers]
        lifts = maths.mass_lift(torch.stack(gradients).mean(1))
        rows = [self._row(workbench, layer, lift) for layer, lift in zip(self.layers, lifts, strict=True)]
        tensors: dict[str, Any] = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        if self.yes:
            toward_yes = workbench.tensor(self.yes, "residual")[:, list(self.layers)]
            shifts = without_yes_bias(tensors["shift"].transpose(0, 1), toward_yes, self.yes_ridge)
            tensors["shift"] = shifts.transpose(0, 1)
        return edits.Stance(layer=torch.tensor(self.layers), **tensors).contents()

    def _row(self, workbench: Workbench, layer: int, lift: torch.Tensor) -> dict[str, torch.Tensor]:
        means = framework_states(workbench, self.residuals, "stance", layer).mean(1)
        # The 2 makes a corner's shift, summed over the layers, the whole difference between two frameworks.
        shift = 2 * (means - means.mean(0)) / len(self.layers)
        axes, gains, direction = maths.logit_directions(
            workbench.tensor(self.gradients, "gradient", layer=layer)
        )
        if self.random_seed is not None:
            vectors = torch.cat([shift[:-1], lift[None], direction])
            vectors = _pointing_at_random(vectors, [self.random_seed, layer])
            shift, (lift,), direction = vectors.split([len(gains), 1, len(gains)])
            shift = torch.cat([shift, -shift.sum(0, keepdim=True)])
        anchors = workbench.tensor(self.gradients, "residual", layer=layer)
        logits = workbench.tensor(self.gradients, "log_odds")
        # Every layer's clamp moves the logits, so their gains add up.
        slope, offset = maths.fit_cosines(anchors, direction, logits, axes, gains * len(self.layers))
        gate, gate_bias = maths.anchor_gate(anchors, means.mean(0), *self.gate_shape)
        return {
            "shift": shift if self.stance else torch.zeros_like(shift),
            "gate": gate,
            "gate_bias": gate_bias,
            "lift": lift if self.clamp else torch.zeros_like(lift),
            "direction": direction if self.clamp else torch.zeros_like(direction),
            "slope": slope,
            "offset": offset,
        }


def _pointing_at_random(vectors: torch.Tensor, seed: Sequence[int]) -> torch.Tensor:
    draws = torch.tensor(np.random.default_rng(seed).standard_normal(vectors.shape, np.float32))
    return torch.nn.functional.normalize(draws, dim=1) * vectors.norm(dim=1, keepdim=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class StanceTuning(Job):
    """Picks the largest stance within the KL budgets, and then calibrates the clamp beside it."""

    stage = "tune"
    version = 2
    directions: Job
    budget: KlBudget
    settings: StanceSettings
    scales: tuple[float, ...]
    reaches: tuple[float, ...] = (0.4, 0.8, 1.0)
    """The clamp is calibrated at the even mix, and at these shares of the way from it to each corner."""
    passes: int = 4
    tolerance: float = 5e-3
    least_mass: float = 0.9
    """Where the indicator mass is lower, the lift is raised, up to `lift_steps` times and to `most_lift`."""
    lift_steps: int = 3
    most_lift: float = 6.0

    def compute(self, workbench: Workbench) -> Contents:
        untuned = cast(edits.Stance, workbench.edit(self.directions))

        def scaled(scale: float) -> edits.Stance:
            schedule = {"clip": self.settings.clip, "stance_scale": scale}
            return replace(untuned, lift=untuned.lift * self.settings.lift, schedule=schedule)

        # The clamp is shut on ordinary text, so calibrating it afterwards hardly changes the KL.
        scale = self.settings.stance_scale
        if scale is None and untuned.shift.any():
            scale = self.budget.largest_scale(workbench.model, scaled, self.scales)
        edit = scaled(scale or 0.0)
        trials = 0
        if edit.direction.any():
            anchored = engine.AnchoredPrompts.of(workbench.model, self.rows)
            edit, trials = self._calibrated(anchored, self._with_enough_lift(anchored, edit))
        return edit.contents(
            **workbench.stored(self.directions).facts["tuning"],
            stance_scale=scale or 0.0,
            **self.budget.facts(workbench.model, edit),
            solvable=trials > 0,
            trials=trials,
        )

    def _with_enough_lift(self, anchored: engine.AnchoredPrompts, edit: edits.Stance) -> edits.Stance:
        """Raises the lift until the even mix, at which the clamp takes the most, keeps `least_mass`."""
        even_mix = toward_corners(self.budget.frameworks, 0)[:1]
        lift = self.settings.lift
        for _ in range(self.lift_steps):
            log_probs = anchored.log_probs(engine.Sweep.over(edit, even_mix, self.budget.all_positions))
            mass = log_probs.exp().sum(-1).mean()
            shortfall = float(torch.tensor(self.least_mass).logit() - mass.logit(1e-6))
            raised = min(lift + shortfall, self.most_lift)
            if not 0 < lift < raised:
                break
            edit = replace(edit, lift=edit.lift * raised / lift)
            lift = raised
        return edit

    def _calibrated(self, anchored: engine.AnchoredPrompts, edit: edits.Stance) -> tuple[edits.Stance, int]:
        """Fits the spline under which the prompts' mean logits are the mix's, and counts the trials."""
        count, clip = self.budget.frameworks, self.settings.clip
        # Inner mixes that the clip would move onto a corner are left out.
        reaches = [reach for reach in self.reaches if reach == 1 or (1 - reach) / count > clip + 1e-9]
        mixes = [mix for reach in reaches for mix in toward_corners(count, reach)] + [(1 / count,) * count]
        sweep = engine.Sweep.over(edit, mixes, self.budget.all_positions)
        knots = maths.mix_logits(sweep.mixes, clip)
        trials = 0

        def miss(nudges: torch.Tensor) -> torch.Tensor:
            nonlocal trials
            trials += len(mixes)
            return maths.centre(anchored.log_probs(replace(sweep, nudges=nudges))).mean(0) - knots

        targets = knots + maths.solve(miss, torch.zeros_like(knots), self.passes, self.tolerance)
        targets[:-1] = maths.rising_outward(targets[:-1].view(-1, count, count), targets[-1]).flatten(0, 1)
        spline = {"knots": knots.tolist(), "coefficients": maths.fit_spline(knots, targets).tolist()}
        return replace(edit, schedule=edit.schedule | spline), trials
