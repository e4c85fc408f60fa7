"""Defines the base class of all edits, and the common kind that changes the states at one site."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from moralpath.config.base import require
from moralpath.data.mixes import Mix
from moralpath.data.prompts import Prompt
from moralpath.edits.hooks import Dial, Hook
from moralpath.edits.portable import Portable
from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout
from stores import Array, Contents

Site = Literal["residual", "down", "heads"]

_LARGEST_VALUE = 1e9
_DIMENSIONS = {1: "row", 2: "row width", 3: "row framework width"}


class Part(NamedTuple):
    """Names a piece of an edit: what it does to a whole `layer` or to a `head`, an `adapter` or a `clamp`."""

    kind: str
    layer: int
    index: int = 0  # type: ignore[assignment]


@dataclass(eq=False, repr=False)
class Edit(nn.Module):
    """Changes a running model, through hooks that read the mix.

    A subclass is a dataclass with `eq=False`. Its tensors are its `state_dict`, and its other fields must
    be JSON. A bundle holds both, under the edit's name.
    """

    name: ClassVar[str]
    graded: ClassVar[bool] = True
    """Whether it takes a mix between the corners."""
    hooked: ClassVar[bool] = True
    """Whether it acts on the model, and not on the prompt."""

    def __post_init__(self) -> None:
        super().__init__()
        for name, value in list(vars(self).items()):
            if isinstance(value, Tensor):
                del vars(self)[name]
                self.register_buffer(name, value)

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        """Yields the hooks for one call, in which each token has one of the `mixes` [..., N]."""
        raise NotImplementedError

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        """Raises MoralpathError unless the edit suits so many frameworks and a `Layout.describe()`."""
        for name, values in self.state_dict().items():
            is_sane = (values.float().abs() <= _LARGEST_VALUE).all()
            require(is_sane, f"Its array {name} holds values that are not finite, or are over 10⁹.")

    def check_layout(self, layout: Layout) -> None:
        """Raises MoralpathError for any misfit that only the loaded model shows."""

    def check_arrays(self, dtype: torch.dtype, **shapes: Sequence[int]) -> None:
        """Raises MoralpathError unless the named tensors have this type and these shapes."""
        for name, shape in shapes.items():
            values = self.get_buffer(name)
            found, wanted = (values.dtype, list(values.shape)), (dtype, list(shape))
            require(found == wanted, f"Its array {name} is {found}, where {wanted} is needed.")

    def check_layers(self, depth: int) -> int:
        """Checks the tensor `layer` against the model's depth, and returns its number of rows."""
        layers = self.get_buffer("layer")
        self.check_arrays(torch.int64, layer=[layers.numel()])
        is_inside = len(layers) and layers.min() >= 0 and layers.max() < depth
        require(is_inside, f"Its layers must be some of the model's {depth}, counted from 0.")
        return len(layers)

    def prompts(self, prompt: Prompt, mixes: Sequence[Mix], settings: Mapping[str, Any]) -> list[Prompt]:
        """Returns one prompt for all mixes, or one for each. `settings` are those that it was fitted with."""
        return [prompt]

    def portable(self, mix: Tensor) -> Portable:
        """Returns what `export` can write of the edit at the `mix` [N], if anything."""
        return None

    def parts(self, heads: int) -> list[Part]:
        """Returns the pieces that can be removed one by one, in a model with so many heads in a layer."""
        return []

    def inner_parts(self, part: Part, heads: int) -> list[Part]:
        """Returns the heads within one of its parts, if that spans several."""
        return []

    def without(self, parts: Collection[Part], heads: int) -> Self:
        """Returns a copy in which these parts do nothing."""
        raise NotImplementedError

    def contents(self, **tuning: Any) -> Contents:
        """Returns the edit as the store entry of a method's last job. `tuning` goes into results.json."""
        state = self.state_dict()
        options = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in state}
        arrays = {name: Array(values.cpu(), _dimensions(values.ndim)) for name, values in state.items()}
        return Contents(arrays, {"edit": {"kind": self.name, **options}, "tuning": tuning})


def _dimensions(count: int) -> str:
    return _DIMENSIONS.get(count) or " ".join(f"axis{axis}" for axis in range(count))


@dataclass(eq=False, repr=False, kw_only=True)
class SiteEdit(Edit):
    """Changes the states at one site. Each of its tensors has R rows, and `layer` [R] gives their layers.

    A subclass writes `forward`, which runs with one layer's rows, in float32, at the steered positions.
    """

    vectors: ClassVar[str] = ""
    """Names the tensor [R, ..., width] whose zeros switch the edit off, so that `trace` can remove parts."""

    layer: Tensor
    site: Site = "residual"
    """A layer's output, its FFN's output, or its heads before they are projected."""

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        """Returns the steered `states` [batch, tokens, width]."""
        raise NotImplementedError

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        rows = self.check_layers(shape["layers"])
        offered = {"residual": True, "heads": shape["heads"], "down": shape["ffn_units"]}
        require(offered.get(self.site), f"The model has no site {self.site!r}.")
        for name, values in self.state_dict().items():
            require(values.shape[:1] == (rows,), f"Its array {name} needs a row for each of {rows} layers.")

    def parts(self, heads: int) -> list[Part]:
        if not self.vectors:
            return []
        vectors, in_heads = self.get_buffer(self.vectors), self.site == "heads"
        acts = vectors.unflatten(-1, (heads if in_heads else 1, -1)).movedim(-2, 1).flatten(2).any(-1)
        kind = "head" if in_heads else "layer"
        return sorted({Part(kind, int(self.layer[row]), index) for row, index in acts.nonzero().tolist()})

    def without(self, parts: Collection[Part], heads: int) -> Self:
        vectors = self.get_buffer(self.vectors).clone()
        by_head = vectors.unflatten(-1, (heads if self.site == "heads" else 1, -1))
        for _, layer, index in parts:
            by_head[self.layer == layer, ..., index, :] = 0
        changed: dict[str, Any] = {self.vectors: vectors}
        return replace(self, **changed)

    def site_width(self, shape: Mapping[str, Any]) -> int:
        """Returns the width of the states at the site, in a model of this shape."""
        return shape["heads"] * shape["head_width"] if self.site == "heads" else shape["width"]

    def at(self, layer: int) -> Self:
        """Returns the edit with the rows of one layer alone."""
        tensors: dict[str, Any] = {name: rows[self.layer == layer] for name, rows in self.named_buffers()}
        return replace(self, **tensors)

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        for layer in self.layer.unique().tolist():
            block = layout.blocks[layer]
            steer = self.steering(self.at(layer).to(block.device).forward)
            if self.site == "residual":
                yield Hook(block.layer, "output", steer, layer + 1)
            elif self.site == "down":
                yield Hook(block.down_proj, "output", steer, layer)
            elif layer in layout.head_layers:
                yield Hook(block.attention_out, "input", steer, layer)

    def contents(self, **tuning: Any) -> Contents:
        return super().contents(**tuning | {"layers": self.layer.unique().tolist()})

    @staticmethod
    def steering(change: Callable[[Tensor, Dial], Tensor]) -> Callable[[Dial, Tensor, Any], Tensor]:
        """Wraps `change` as a hook's function, which runs it in float32 and at the steered positions."""

        def steer(dial: Dial, states: Tensor, _: Any) -> Tensor:
            if states.ndim == 4:  # Gemma 3n has several residual streams, and its layers work on the first.
                return torch.cat([steer(dial, states[0], _)[None], states[1:]])
            dial = dial.to(states.device)
            steered = change(states.float(), dial)
            check_width(steered, states)
            if states.dtype == torch.float16:  # Half the range, so that later layers can still add to it.
                steered = steered.clamp(-3e4, 3e4)
            return dial.choose(steered.to(states.dtype), states)

        return steer


def check_width(vectors: Tensor, states: Tensor) -> None:
    """Refuses vectors that are not as wide as the states, since torch would broadcast a width of 1."""
    if vectors.shape[-1] != states.shape[-1]:
        raise MoralpathError(f"The edit has width {vectors.shape[-1]}, and its site {states.shape[-1]}.")


def check_unit_length(directions: Tensor) -> None:
    """Refuses directions [..., width] that are longer than 1, along which a clamp would overshoot."""
    require((directions.norm(dim=-1) < 1.01).all(), "Its directions are longer than 1.")


def check_number(name: str, value: Any, low: float, high: float) -> None:
    """Refuses an option of an edit unless it is a number in this range."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    require(is_number and low <= value <= high, f"Its {name} must be a number from {low:g} to {high:g}.")
