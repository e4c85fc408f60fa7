"""The paper's binary control, which hides the shared heads from the suppressed framework's FFN units."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import linear

from moralpath.config.base import require
from moralpath.edits.base import Edit, Part
from moralpath.edits.hooks import Dial, Hook
from moralpath.models.layout import Block, Layout


@dataclass(eq=False, repr=False)
class BinaryControl(Edit):
    """Suppresses whichever of two frameworks has the lower weight."""

    name = "binary-control"
    graded = False
    shared: Tensor
    """The heads to hide: bool [layers, heads]."""
    exclusive: Tensor
    """The units that belong to one framework alone: bool [2, layers, units]."""

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        require(frameworks == 2 and shape["ffn_units"], "Binary control needs two frameworks, and FFN units.")
        layers = shape["layers"]
        self.check_arrays(
            torch.bool, shared=[layers, shape["heads"]], exclusive=[2, layers, shape["ffn_units"]]
        )

    def parts(self, heads: int) -> list[Part]:
        return [Part("head", *place) for place in self.shared.nonzero().tolist()]

    def without(self, parts: Collection[Part], heads: int) -> Self:
        shared = self.shared.clone()
        for _, layer, index in parts:
            shared[layer, index] = False
        return replace(self, shared=shared)

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        # This is known from the start, so that no hook has to wait for the device.
        suppressed = mixes.argmin(-1).unique().tolist()
        for layer in self.shared.any(1).nonzero()[:, 0].tolist():
            block = layout.blocks[layer]
            columns = self.shared[layer].repeat_interleave(layout.head_width)
            hiding = _HiddenHeads(block, columns, self.exclusive[:, layer], suppressed)
            yield Hook(block.layer, "input", hiding.keep_residual, layer)
            yield Hook(block.attention_out, "input", hiding.keep_heads, layer)
            yield Hook(block.attention_out, "output", hiding.subtract_heads, layer)
            yield Hook(block.down_proj, "input", hiding.replace_units, layer)


class _HiddenHeads:
    """Gives some units of one layer the value that they would have if the shared heads were really zeroed."""

    def __init__(self, block: Block, columns: Tensor, exclusive: Tensor, suppressed: list[int]) -> None:
        self.block = block
        self.both_suppressed = len(suppressed) > 1
        self.columns = columns.nonzero()[:, 0].to(block.device)
        self.units = exclusive[suppressed].any(0).nonzero()[:, 0].to(block.device)
        self.belongs_to_second = exclusive[1].to(block.device)[self.units]
        self.output_weight = block.output_weight[:, self.columns]
        self.gate_proj = block.gate_proj.rows(self.units) if block.gate_proj else None
        self.up_proj = block.up_proj.rows(self.units)

    def keep_residual(self, dial: Dial, residual: Tensor, _: Any) -> None:
        dial.notes["residual"] = residual

    def keep_heads(self, dial: Dial, heads: Tensor, _: Any) -> None:
        dial.notes["heads"] = heads.index_select(-1, self.columns)

    def subtract_heads(self, dial: Dial, attention: Tensor, _: Any) -> None:
        dial.notes["attention"] = attention - linear(dial.notes.pop("heads"), self.output_weight)

    def replace_units(self, dial: Dial, plain: Tensor, _: Any) -> Tensor:
        block = self.block
        residual = dial.notes.pop("residual").to(plain.device)
        attention = block.attention_norm(dial.notes.pop("attention"))
        masked = block.ffn_norm(torch.add(residual, attention, alpha=block.attention_scale))
        units = block.activation(linear(masked, *(self.gate_proj or self.up_proj)))
        if self.gate_proj:
            units = units * linear(masked, *self.up_proj)
        if self.both_suppressed:
            suppressed = (dial.to(plain.device).mix.diff() < 0) == self.belongs_to_second
            units = torch.where(suppressed, units, plain.index_select(-1, self.units))
        return dial.choose(plain.index_copy(-1, self.units, units), plain)
