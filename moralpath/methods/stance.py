"""What `causal` and `traced` share: the clamp at anchors, and a stance that is tuned under a KL budget."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from moralpath import edits, engine, maths
from moralpath.config import Settings, bounded
from moralpath.data.mixes import mix_of_two
from moralpath.locate.activations import framework_states
from moralpath.methods.base import Figures
from moralpath.methods.budget import KlBudget, fine_scales
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.workbench import Workbench
from stores import Contents

if TYPE_CHECKING:
    from torch import Tensor

FINE_SCALES = fine_scales(-2, 6)


@dataclass(frozen=True)
class StanceSettings(Settings):
    """The stance shift and the anchor clamp."""

    clip: float = bounded(0.001, 0, 0.4, open_low=True)
    """How near α may come to 0 and 1."""
    stance_scale: float | None = bounded(None, 0)
    """The size of the shift at the poles; by default, the largest within the KL budgets."""
    lift: float = bounded(1.0, 0, 10)
    """Nats added to the logit of the indicator mass at anchors, to make up what the clamp takes from it."""
    kl_inner: float = bounded(0.035, 0, open_low=True)
    """The budget at α = 0.3 and 0.7, in nats a token."""
    kl_ends: float = bounded(0.1, 0, open_low=True)
    """The budget at α = 0 and 1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StanceAndAnchor(Job):
    """The edit, not yet tuned. With a `random_seed` its vectors keep their lengths, and point anywhere."""

    stage = "directions"
    gradients: Job
    residuals: Job
    layers: Sequence[int]
    stance: bool = True
    clamp: bool = True
    random_seed: int | None = None
    gate_shape: tuple[float, float, float] = (0.6, 0.3, 6)
    """The `open_at`, `ramp` and `margin` of `anchor_gate`."""

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        for_mass = [
            workbench.tensor(self.gradients, "mass_gradient", layer=layer).mean(0) for layer in self.layers
        ]
        lifts = maths.mass_lift(torch.stack(for_mass))
        rows = [self._row(workbench, layer, lift) for layer, lift in zip(self.layers, lifts, strict=True)]
        parts: dict[str, Any] = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        return self._edit(layer=torch.tensor(self.layers), **parts).contents()

    def _edit(self, **parts: Any) -> edits.Edit:
        return edits.StanceAndClamp(**parts)

    def _row(self, workbench: Workbench, layer: int, lift: Tensor) -> dict[str, Tensor]:
        gradient, anchors = (
            workbench.tensor(self.gradients, name, layer=layer) for name in ("gradient", "residual")
        )
        first, second = framework_states(workbench, self.residuals, "stance", layer)
        shift, direction = (first - second).mean(0) / len(self.layers), maths.anchor_direction(gradient)
        if self.random_seed is not None:
            shift, lift, direction = _at_random([shift, lift, direction], [self.random_seed, layer])
        log_odds, least = (
            workbench.tensor(self.gradients, "log_odds"),
            maths.least_slope(gradient, len(self.layers)),
        )
        slope, offset = maths.anchor_line(anchors, direction, log_odds, least)
        gate, gate_bias = maths.anchor_gate(anchors, (first + second).mean(0) / 2, *self.gate_shape)
        clamp = {
            "lift": lift * self.clamp,
            "direction": direction * self.clamp,
            "slope": slope,
            "offset": offset,
        }
        return {"shift": shift * self.stance, "gate": gate, "gate_bias": gate_bias, **clamp}


def _at_random(vectors: Sequence[Tensor], seed: Sequence[int]) -> Tensor:
    """Random vectors [n, d] with the lengths of these."""
    import numpy as np
    import torch

    given = torch.stack(list(vectors))
    draws = torch.tensor(np.random.default_rng(seed).standard_normal(given.shape, np.float32))
    return torch.nn.functional.normalize(draws, dim=1) * given.norm(dim=1, keepdim=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class StanceTuning(Job):
    """The largest stance within the KL budgets, and the curve t(α) that calibrates the clamp beside it."""

    stage = "tune"
    directions: Job
    budget: KlBudget
    settings: StanceSettings
    scales: tuple[float, ...]
    curve_alphas: tuple[float, ...] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    curve_passes: int = 4
    curve_tolerance: float = 5e-3

    def compute(self, workbench: Workbench) -> Contents:
        untuned: Any = workbench.edit(self.directions)
        own = self.settings
        edit, scale, trials = replace(untuned, lift=untuned.lift * own.lift), own.stance_scale, 0

        def at(scale: float) -> Any:
            return replace(edit, schedule={"clip": own.clip, "stance_scale": scale})

        # Before the curve is known: the clamp is shut on ordinary text, so it hardly changes the cost.
        if scale is None and edit.shift.any():
            scale = self.budget.largest_scale(workbench.model, at, self.scales)
        edit, solvable = at(scale or 0.0), bool(edit.direction.any())
        if solvable:
            edit, trials = self._calibrated(engine.AnchoredPrompts.of(workbench.model, self.rows or ()), edit)
        found = workbench.stored(self.directions).facts["tuning"]
        return edit.contents(
            **{name: value for name, value in found.items() if name != "layers"},
            stance_scale=scale or 0.0,
            **self.budget.facts(workbench.model, edit),
            solvable=solvable,
            trials=trials,
        )

    def _calibrated(
        self, asked: engine.AnchoredPrompts, edit: edits.StanceAndClamp
    ) -> tuple[edits.StanceAndClamp, int]:
        """With the curve under which the prompts' mean log-odds is logit(α); and the count of trials."""
        from sklearn.isotonic import isotonic_regression

        clip, trials = self.settings.clip, []
        alphas = [alpha for alpha in self.curve_alphas if alpha in (0, 1) or clip < alpha < 1 - clip]
        sweep = engine.Sweep.over(edit, [mix_of_two(alpha) for alpha in alphas], self.budget.all_positions)
        goal = maths.log_odds(sweep.mixes, clip)[:, 0]

        def miss(nats: Tensor) -> Tensor:
            trials.append(len(sweep))
            return asked.log_odds(sweep.nudged(nats)).mean(0) - goal

        targets = goal + maths.solve(miss, goal * 0, self.curve_passes, self.curve_tolerance)
        rising = isotonic_regression(targets.double().numpy()).tolist()
        return replace(edit, schedule={**edit.schedule, "knots": goal.tolist(), "targets": rising}), sum(
            trials
        )


def budget_warnings(figures: Figures, settings: type[StanceSettings]) -> Iterator[str]:
    if not figures["tuning"].get("within_budget", True):
        yield f"over the KL budget on the tuning passages. Set a lower --{settings.section}.stance_scale."
