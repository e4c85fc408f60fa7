"""An intervention together with its schedule over α. Store entries and bundles hold the same arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from moralpath.method.dlc import log_odds
from moralpath.models.causal import CausalEdit
from moralpath.models.gating import Gate
from moralpath.models.interventions import Clamp, Intervention, LogitBias
from moralpath.models.sweep import Sweep
from stores import Array, Contents

EXACT_CLIP = 0.001


@dataclass(frozen=True)
class Schedule:
    """How α sets the dial. The target is piecewise linear in logit(α); with no knots it equals it."""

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
        case "causal":
            return Control(read_causal(arrays), schedule)
        case "gate":
            return Control(Gate(torch.tensor(arrays["shared"]), torch.tensor(arrays["exclusive"])), schedule)
        case "logit-bias":
            return Control(LogitBias(torch.tensor(facts["tokens"])), schedule)
    return Control()


def read_clamp(arrays: Mapping[str, np.ndarray], site: Any) -> Clamp:
    layer, direction, slope = (torch.tensor(arrays[name]) for name in ("layer", "direction", "slope"))
    return Clamp(layer, direction, slope, site)


def read_causal(arrays: Mapping[str, np.ndarray]) -> CausalEdit:
    return CausalEdit(**{part.name: torch.tensor(arrays[part.name]) for part in fields(CausalEdit)})


def edit_arrays(edit: Clamp | CausalEdit) -> dict[str, Array]:
    tensors = {name: part for name, part in vars(edit).items() if isinstance(part, Tensor)}
    return {name: Array(part, "row width" if part.ndim > 1 else "row") for name, part in tensors.items()}


def control_contents(edit: Clamp | CausalEdit, schedule: Schedule, tuning: Mapping[str, Any]) -> Contents:
    kind = {"kind": "clamp", "site": edit.site} if isinstance(edit, Clamp) else {"kind": "causal"}
    tuning = {**tuning, "layers": edit.layer.unique().tolist()}
    return Contents(edit_arrays(edit), {**kind, "schedule": asdict(schedule), "tuning": tuning})
