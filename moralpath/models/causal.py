"""The edit of the method `causal`: a stance shift at every steered position, and a clamp at anchors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.hooks import RemovableHandle

from moralpath.method.dlc import clamp
from moralpath.models.interventions import Dial, hook_site
from moralpath.models.layout import Layout


@dataclass(frozen=True)
class CausalEdit:
    """One row for each of R layers: `layer`, `gate_bias`, `slope` and `offset` are [R], and the rest [R, d].

    h ← h + stance · shift. Then, as far as the gate is open, h ← h + lift, and
    direction · h ← (slope · target + offset) ‖h‖. The gate is gate · h + gate_bias, cut to [0, 1].
    """

    layer: Tensor
    shift: Tensor
    gate: Tensor
    gate_bias: Tensor
    lift: Tensor
    direction: Tensor
    slope: Tensor
    offset: Tensor

    def hooks(self, layout: Layout, dial: Dial) -> Iterator[RemovableHandle]:
        for row, layer in enumerate(self.layer.tolist()):
            block = layout.blocks[layer]
            yield hook_site(block, "residual", dial, self._editor(row, block.device, dial))

    def _editor(self, row: int, device: torch.device, dial: Dial) -> Callable[[Tensor], Tensor]:
        parts = self.shift, self.gate, self.gate_bias, self.lift, self.direction, self.slope, self.offset
        shift, gate, bias, lift, direction, slope, offset = (part[row : row + 1].to(device) for part in parts)

        def edit(states: Tensor) -> Tensor:
            shifted = torch.addcmul(states, dial.stance.to(device), shift)
            opening = linear(shifted, gate, bias).clamp(0, 1)
            if states.is_cpu and not opening.any():  # On a GPU, asking would stall the queue.
                return shifted
            lifted = torch.addcmul(shifted, opening, lift)
            wanted = torch.addcmul(offset, dial.target.to(device), slope) * lifted.norm(dim=-1, keepdim=True)
            return torch.lerp(lifted, clamp(lifted, direction, wanted), opening)

        return edit
