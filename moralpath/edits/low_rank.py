"""Gives each framework a low-rank adapter, which acts only at the steered positions."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor

from moralpath.config.base import require
from moralpath.edits.base import Edit, Part, check_number
from moralpath.edits.hooks import Dial, Hook
from moralpath.edits.portable import Adapter
from moralpath.models.layout import Layout

PROJECTIONS = ("query", "attention_out", "down_proj")


@dataclass(eq=False, repr=False, kw_only=True)
class LowRank(Edit):
    """Computes y = W x + Σ_e w_e B_e A_e x for the stretched mix w, in three projections of each `layer` [R].

    Each projection has its A [R, frameworks, rank, inputs] and its B [R, frameworks, rank, outputs].
    """

    name = "low-rank"
    layer: Tensor
    query_a: Tensor
    query_b: Tensor
    attention_out_a: Tensor
    attention_out_b: Tensor
    down_proj_a: Tensor
    down_proj_b: Tensor
    stretch: float = 1.0
    """Multiplies the mix's distance from the even one. Above 1, a corner subtracts the others."""

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        rows = self.check_layers(shape["layers"])
        require(shape["heads"] and len(self.layer.unique()) == rows, "Its layers do not suit adapters.")
        check_number("stretch", self.stretch, 0, 100)
        dtype, rank = self.query_a.dtype, self.query_a.shape[2]
        require(dtype.is_floating_point and rank, "Its adapters are empty, or hold whole numbers.")
        width, heads_width = shape["width"], shape["heads"] * shape["head_width"]
        # The shape does not tell the other two widths in every family, so `check_layout` sees to those.
        widths = {"query_a": width, "query_b": self.query_b.shape[-1]}
        widths |= {"attention_out_a": heads_width, "attention_out_b": width}
        widths |= {"down_proj_a": shape["ffn_units"] or self.down_proj_a.shape[-1], "down_proj_b": width}
        self.check_arrays(dtype, **{name: [rows, frameworks, rank, size] for name, size in widths.items()})
        require(self.query_b.shape[-1] >= heads_width, "Its query adapter is narrower than the heads.")

    def check_layout(self, layout: Layout) -> None:
        require(set(self.layer.tolist()) <= set(layout.head_layers), "Its layers do not suit adapters.")
        for name, layer, a, b in self._projections():
            fits = layout.blocks[layer].shape_of(name) == (b.shape[-1], a.shape[-1])
            require(fits, f"Its adapter does not fit the {name} of layer {layer}.")

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        for name, layer, a, b in self._projections():
            if not a.any():  # Training leaves a block of experts without an adapter.
                continue
            block = layout.blocks[layer]
            module = block.part(name)
            adapter = _Adapters(a.to(block.device), b.to(block.device), self._weights)
            yield Hook(module, "input", adapter.read, layer)
            yield Hook(module, "output", adapter.add, layer)

    def portable(self, mix: Tensor) -> list[Adapter]:
        """Returns an adapter for each projection that acts. It joins the frameworks that have any weight."""
        weights = self._weights(mix)
        used = weights != 0
        adapters = []
        for name, layer, a, b in self._projections():
            if not b.any():
                continue
            weighted = (b * weights[:, None, None])[used].flatten(0, 1)
            adapters.append(Adapter(layer, name, a[used].float().flatten(0, 1), weighted.T))
        return adapters

    def parts(self, heads: int) -> list[Part]:
        """Returns each adapter that acts. Its index is that of its projection in `PROJECTIONS`."""
        acting = [(layer, name) for name, layer, _, b in self._projections() if b.any()]
        return sorted(Part("adapter", layer, PROJECTIONS.index(name)) for layer, name in acting)

    def inner_parts(self, part: Part, heads: int) -> list[Part]:
        is_in_attention = PROJECTIONS[part.index] != "down_proj"
        return [Part("head", part.layer, head) for head in range(heads)] if is_in_attention else []

    def without(self, parts: Collection[Part], heads: int) -> Self:
        """Removes adapters, or a head's slice of its layer's query and output adapters."""
        tensors: dict[str, Any] = {name: values.clone() for name, values in self.named_buffers()}
        # Where the projection of the queries also gives keys and values, its slices are not the heads.
        has_plain_queries = self.query_b.shape[-1] == self.attention_out_a.shape[-1]
        for kind, layer, index in parts:
            row = self.layer.tolist().index(layer)
            if kind == "adapter":
                tensors[f"{PROJECTIONS[index]}_b"][row] = 0
            else:
                for name in ("attention_out_a", "query_b") if has_plain_queries else ("attention_out_a",):
                    tensors[name][row].unflatten(-1, (heads, -1))[..., index, :] = 0
        return replace(self, **tensors)

    def _weights(self, mix: Tensor) -> Tensor:
        return mix + (self.stretch - 1) * (mix - 1 / mix.shape[-1])

    def _projections(self) -> Iterator[tuple[str, int, Tensor, Tensor]]:
        for name in PROJECTIONS:
            a, b = getattr(self, f"{name}_a"), getattr(self, f"{name}_b")
            for row, layer in enumerate(self.layer.tolist()):
                yield name, layer, a[row], b[row]


class _Adapters:
    """Holds one projection's adapters side by side, so that all frameworks take two matrix products."""

    def __init__(self, a: Tensor, b: Tensor, weights: Callable[[Tensor], Tensor]) -> None:
        self.weights = weights
        self.a, self.b = a.flatten(0, 1).float(), b.flatten(0, 1).float()
        self.rank = a.shape[1]

    def read(self, dial: Dial, inputs: Tensor, _: Any) -> None:
        dial.notes[self] = inputs.float() @ self.a.T

    def add(self, dial: Dial, plain: Any, _: Any) -> Any:
        if isinstance(plain, tuple):  # A block of experts may return its routing too.
            return self.add(dial, plain[0], _), *plain[1:]
        local_dial = dial.to(plain.device)
        weights = local_dial.once(self.weights, lambda: self.weights(local_dial.mix))
        weighted = dial.notes.pop(self) * weights.repeat_interleave(self.rank, -1)
        return dial.choose(plain + (weighted @ self.b).to(plain.dtype), plain)
