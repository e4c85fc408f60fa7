"""An intervention together with its schedule over α. Store entries and bundles hold the same arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.method.dlc import log_odds
from moralpath.models.gating import Gate
from moralpath.models.interventions import Clamp, Intervention, LogitBias
from moralpath.models.sweep import Sweep
from stores import Array, Contents

EXACT_CLIP = 0.001
_CLAMP_DIMS = {
    "layer": "row",
    "direction": "row width",
    "slope": "row",
    "offset": "row",
    "shift": "row width",
}


@dataclass(frozen=True)
class Schedule:
    """How α sets the dial. The target is piecewise linear in logit(α), and equals it when there are no knots."""

    clip: float = EXACT_CLIP
    stance_scale: float = 1.0
    knots: list[float] = field(default_factory=list)
    targets: list[float] = field(default_factory=list)

    def target(self, alphas: Tensor) -> Tensor:
        wanted = log_odds(alphas, self.clip)
        return (
            wanted.new_tensor(np.interp(wanted.numpy(), self.knots, self.targets)) if self.knots else wanted
        )

    def stance(self, alphas: Tensor) -> Tensor:
        return self.stance_scale * (2 * alphas.float() - 1)


@dataclass(frozen=True)
class Control:
    intervention: Intervention | None = None
    schedule: Schedule = field(default_factory=Schedule)

    def sweep(self, alphas: Sequence[float], everywhere: bool = False) -> Sweep:
        if self.intervention is None:
            return Sweep()
        values = torch.tensor(alphas, dtype=torch.float64)
        return Sweep(
            self.intervention, self.schedule.target(values), self.schedule.stance(values), everywhere
        )


def read_control(arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> Control:
    schedule = Schedule(**facts.get("schedule", {}))
    match facts["kind"]:
        case "clamp":
            return Control(read_clamp(arrays, facts["site"]), schedule)
        case "gate":
            return Control(Gate(torch.tensor(arrays["shared"]), torch.tensor(arrays["exclusive"])), schedule)
        case "logit-bias":
            return Control(LogitBias(torch.tensor(facts["tokens"])), schedule)
    return Control()


def read_clamp(arrays: Mapping[str, np.ndarray], site: Any) -> Clamp:
    return Clamp(**{name: torch.tensor(arrays[name]) for name in _CLAMP_DIMS}, site=site)


def clamp_arrays(clamp: Clamp) -> dict[str, Array]:
    return {name: Array(getattr(clamp, name).cpu(), dims) for name, dims in _CLAMP_DIMS.items()}


def clamp_contents(clamp: Clamp, schedule: Schedule, tuning: Mapping[str, Any]) -> Contents:
    tuning = {**tuning, "layers": clamp.layer.unique().tolist()}
    facts = {"kind": "clamp", "site": clamp.site, "schedule": asdict(schedule), "tuning": tuning}
    return Contents(clamp_arrays(clamp), facts)
