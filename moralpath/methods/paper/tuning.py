"""Tunes Dual Logit Calibration on the tuning dilemmas."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

from moralpath import edits, engine, maths
from moralpath.lazy import torch
from moralpath.pipeline import Contents, Job, Workbench


@dataclass(frozen=True, eq=False, kw_only=True)
class DlcTuning(Job):
    """Chooses DLC's k and orientation, and the best layer for a method that steers only one."""

    stage = "tune"
    directions: Job
    site: Any
    one_layer: bool
    all_positions: bool
    k: float | None
    clip: float
    mass_floor: float
    points: int = 20
    """The model's response is measured at this many targets on each side of zero."""
    layer_points: int = 5
    """It is measured at this many for each layer that is a candidate."""
    ordinary_text: str = "The river runs past the old mill"
    """No target exceeds this text's longest residual, since a larger one only replaces the state."""

    def compute(self, workbench: Workbench) -> Contents:
        model = workbench.model
        clamp = replace(cast(edits.Clamp, workbench.edit(self.directions)), site=self.site)
        anchored = engine.AnchoredPrompts.of(model, self.rows)
        floor = self.mass_floor * float(anchored.log_probs(engine.Sweep()).exp().sum(-1).mean())
        reach = engine.residual_length(model.packed, model.chat.passage(self.ordinary_text))
        trials = [1]

        def choose(clamp: edits.Clamp, points: int) -> maths.Choice:
            targets = maths.probing_targets(points, reach)
            even = engine.Sweep.over(clamp, [(0.5, 0.5)] * len(targets), self.all_positions)
            log_probs = anchored.log_probs(even.nudged(torch.tensor(targets).float())).nan_to_num(-100.0)
            u_op = log_probs.softmax(-1)[..., 0].mean(0)
            mass = log_probs.exp().sum(-1).mean(0)
            trials.append(len(targets))
            return maths.choose_scale(targets, u_op.numpy(), mass.numpy(), self.clip, floor, self.k)

        if self.one_layer:
            singles = map(clamp.at, clamp.layer.tolist())
            clamp = min(singles, key=lambda single: choose(single, self.layer_points).rank(floor))
        choice = choose(clamp, self.points)
        tuned = replace(clamp, slope=clamp.slope * choice.sign / choice.k, schedule={"clip": self.clip})
        return tuned.contents(
            **workbench.stored(self.directions).facts["tuning"],
            k=choice.k,
            reversed=choice.sign < 0,
            kept_mass=choice.mass >= floor,
            trials=sum(trials),
        )
