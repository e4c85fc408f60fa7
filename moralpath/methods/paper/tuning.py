"""The job that tunes Dual Logit Calibration on the tuning dilemmas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from moralpath import engine
from moralpath.pipeline import Contents, Job, Workbench


@dataclass(frozen=True, eq=False, kw_only=True)
class DlcTuning(Job):
    """Chooses DLC's signs, k and clip, and the best layer for a method that steers only one."""

    stage = "tune"
    version = 2
    directions: Job
    site: Any
    one_layer: bool
    all_positions: bool
    k: float | None
    clips: tuple[float, ...]
    mass_floor: float
    steps: int

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.methods.paper.tuner import Tuner

        anchored = engine.AnchoredPrompts.of(workbench.model, self.rows)
        tuner = Tuner(anchored, self.site, self.all_positions, self.clips, self.mass_floor)
        layers, pairs = (workbench.tensor(self.directions, name) for name in ("layer", "pair"))
        if self.one_layer:
            row = tuner.best_row(layers, pairs, self.k)
            layers, pairs = layers[row : row + 1], pairs[row : row + 1]
        untuned = tuner.with_calm_axes(layers, pairs)
        clamp, choice = tuner.tuned(untuned, self.k, self.steps)
        k_by_layer = untuned.slope / clamp.slope.abs().clamp_min(1e-12)
        return clamp.contents(
            **workbench.stored(self.directions).facts["tuning"],
            k=float(k_by_layer.median()),
            k_by_layer=k_by_layer.tolist(),
            clip=choice.clip,
            expected_mae_pp=100 * choice.mae,
            kept_mass=choice.mass >= tuner.least_mass,
        )
