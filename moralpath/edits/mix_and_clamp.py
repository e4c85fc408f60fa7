"""A stance shift, and a clamp that acts only at anchors, for three frameworks or more."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from moralpath.edits.base import SiteEdit
from moralpath.edits.clamp import DEFAULT_CLIP
from moralpath.edits.hooks import Dial, Hook
from moralpath.edits.portable import Shifts
from moralpath.maths.mixing import centre, clamp_cosines, mix_logits
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False, kw_only=True)
class MixAndClamp(SiteEdit):
    """One row for each layer. At its `site`, x ← x + s Σ_e (w_e − 1/N) shift_e.

    Then at the layer's output, as far as the gate is open, h ← h + lift, and the cosines of h with the N − 1
    directions become t · slope + offset. A layer whose directions are zero has no clamp.
    """

    name = "mix"
    shift: Tensor
    """[R, N, width]"""
    gate: Tensor
    gate_bias: Tensor
    lift: Tensor
    direction: Tensor
    """[R, N − 1, d]"""
    slope: Tensor
    """[R, N, N − 1]"""
    offset: Tensor
    schedule: dict[str, Any] = field(default_factory=dict)
    """The `clip`, the `stance_scale` s, and the `matrix` and `bias` that take the mix's logits to t."""

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        for layer in self.layer.tolist():
            block, own = layout.blocks[layer], self.at(layer)
            shifts, clamps = own.shift.any(), own.direction.any()  # Asked on a GPU, this would stall it.
            own = own.to(block.device)
            # Output hooks run in the reverse order, and the clamp comes last.
            if clamps:
                yield Hook(block.layer, "output", own.steering(own._clamped), layer + 1)
            if shifts:
                yield own.hook(block, layer)

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        stance = dial.once("stance", lambda: self.schedule.get("stance_scale", 1.0) * centre(dial.mix))
        return states + stance @ self.shift[0]

    def portable(self, mix: Tensor) -> Shifts:
        vector = self.schedule.get("stance_scale", 1.0) * centre(mix) @ self.shift
        return Shifts(self.layer, vector, self.site == "heads", bool(self.direction.any()))

    def target(self, mixes: Tensor) -> Tensor:
        """t, shaped like the mixes."""
        wanted = mix_logits(mixes, self.schedule.get("clip", DEFAULT_CLIP))
        if "matrix" not in self.schedule:
            return wanted
        return wanted @ wanted.new_tensor(self.schedule["matrix"]) + wanted.new_tensor(self.schedule["bias"])

    def _clamped(self, states: Tensor, dial: Dial) -> Tensor:
        opening = linear(states, self.gate, self.gate_bias).clamp(0, 1)
        if states.is_cpu and not opening.any():  # On a GPU, asking would stall the queue.
            return states
        lifted = torch.addcmul(states, opening, self.lift)
        target = dial.once("target", lambda: centre(self.target(dial.mix) + dial.nudge))
        clamped = clamp_cosines(lifted, self.direction[0], target @ self.slope[0] + self.offset)
        return torch.lerp(lifted, clamped, opening)
