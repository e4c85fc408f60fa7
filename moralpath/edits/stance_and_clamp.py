"""A stance shift at every steered position, and a clamp that acts only at anchors. For two frameworks."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import linear

from moralpath.edits.base import SiteEdit
from moralpath.edits.clamp import Schedule, target
from moralpath.edits.hooks import Dial
from moralpath.edits.portable import Shifts
from moralpath.maths.dlc import clamp


@dataclass(eq=False, repr=False, kw_only=True)
class StanceAndClamp(SiteEdit):
    """One row for each layer: `gate_bias`, `slope` and `offset` are [R], and the rest [R, d].

    h ← h + s (w₁ − w₂) shift. Then, as far as the gate is open, h ← h + lift, and
    direction · h ← (slope · t + offset) ‖h‖. The gate is gate · h + gate_bias, cut to [0, 1].
    """

    name = "causal"
    shift: Tensor
    gate: Tensor
    gate_bias: Tensor
    lift: Tensor
    direction: Tensor
    slope: Tensor
    offset: Tensor
    schedule: Schedule = field(default_factory=Schedule)

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        return self.clamped(torch.addcmul(states, self.stance(dial), self.shift), dial)

    def portable(self, mix: Tensor) -> Shifts:
        return Shifts(self.layer, self.stance(Dial(mix, mix)) * self.shift, False, bool(self.direction.any()))

    def stance(self, dial: Dial) -> Tensor:
        return dial.once("stance", lambda: -self.schedule.get("stance_scale", 1.0) * dial.mix.diff())

    def clamped(self, states: Tensor, dial: Dial) -> Tensor:
        opening = linear(states, self.gate, self.gate_bias).clamp(0, 1)
        if states.is_cpu and not opening.any():  # On a GPU, asking would stall the queue.
            return states
        lifted = torch.addcmul(states, opening, self.lift)
        cosine = torch.addcmul(self.offset, target(self.schedule, dial), self.slope)
        clamped = clamp(lifted, self.direction, cosine * lifted.norm(dim=-1, keepdim=True))
        return torch.lerp(lifted, clamped, opening)
