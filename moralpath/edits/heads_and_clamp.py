"""The stance shift in a few heads alone, beside the clamp at anchors."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from moralpath.edits.hooks import Dial, Hook
from moralpath.edits.portable import Shifts
from moralpath.edits.stance_and_clamp import StanceAndClamp
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False, kw_only=True)
class HeadsAndClamp(StanceAndClamp):
    """Its `shift` [R, heads × width] is added to the heads' outputs, and is zero in all heads but a few.

    A layer whose `direction` is zero has no clamp.
    """

    name = "traced"

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        for layer in self.layer.tolist():
            block, own = layout.blocks[layer], self.at(layer)
            shifts, clamps = own.shift.any(), own.direction.any()  # Asked on a GPU, this would stall it.
            own = own.to(block.device)
            if shifts:
                yield Hook(block.attention_out, "input", own.steering(own._shifted), layer)
            if clamps:
                yield Hook(block.layer, "output", own.steering(own.clamped), layer + 1)

    def portable(self, mix: Tensor) -> Shifts:
        return super().portable(mix)._replace(in_heads=True)

    def _shifted(self, heads: Tensor, dial: Dial) -> Tensor:
        return torch.addcmul(heads, self.stance(dial), self.shift)
