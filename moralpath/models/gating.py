"""Binary control: hide the shared heads from the FFN units of the suppressed framework."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.hooks import RemovableHandle

from moralpath.models.interventions import Dial
from moralpath.models.layout import Block, Layout


@dataclass(frozen=True)
class Gate:
    """`shared` [layers, heads] marks the branch points' shared heads; `exclusive` [2, layers, units] the
    units of one framework alone. A positive stance suppresses the second framework."""

    shared: Tensor
    exclusive: Tensor

    def hooks(self, layout: Layout, dial: Dial) -> Iterator[RemovableHandle]:
        # Read once, here, so that no hook has to wait for the device.
        suppressed = [side for side, rows in enumerate((dial.stance < 0, dial.stance > 0)) if rows.any()]
        for layer in self.shared.any(1).nonzero()[:, 0].tolist():
            block, columns = layout.blocks[layer], self.shared[layer].repeat_interleave(layout.head_width)
            gate = _LayerGate(block, columns, self.exclusive[:, layer], suppressed, dial)
            yield block.layer.register_forward_pre_hook(gate.keep_residual)
            yield block.attention_out.register_forward_hook(gate.mask_heads)
            yield block.down.register_forward_pre_hook(gate.replace_units)


class _LayerGate:
    """Gives some units the value that they would have if the shared heads were really zeroed."""

    def __init__(
        self, block: Block, columns: Tensor, exclusive: Tensor, suppressed: list[int], dial: Dial
    ) -> None:
        self.block, self.dial, self.mixed = block, dial, len(suppressed) > 1
        self.columns = columns.nonzero()[:, 0].to(block.device)
        self.units = exclusive[suppressed].any(0).nonzero()[:, 0].to(block.device)
        self.of_second = exclusive[1].to(block.device)[self.units]
        self.output_weight = block.output_weight[:, self.columns]
        self.gate = block.gate.rows(self.units) if block.gate else None
        self.up = block.up.rows(self.units)

    def keep_residual(self, _: Any, inputs: tuple[Tensor, ...]) -> None:
        self.residual = inputs[0]

    def mask_heads(self, _: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        self.attention = output - linear(inputs[0].index_select(-1, self.columns), self.output_weight)

    def replace_units(self, _: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
        if not self.dial.on:
            return inputs
        block, plain = self.block, inputs[0]
        masked = block.ffn_norm(self.residual.to(plain.device) + block.attention_norm(self.attention))
        up = linear(masked, *self.up)
        units = block.activation(linear(masked, *self.gate)) * up if self.gate else block.activation(up)
        if self.mixed:
            suppressed = (self.dial.stance.to(plain.device) > 0) == self.of_second
            units = torch.where(suppressed, units, plain.index_select(-1, self.units))
        return (self.dial.choose(plain.index_copy(-1, self.units, units), plain),)
