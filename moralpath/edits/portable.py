"""Describes an edit at one mix, in the forms that other programs can load."""

from typing import NamedTuple

from torch import Tensor


class Shifts(NamedTuple):
    """Holds a `vector` [R, width] to add to the states in each `layer` [R]."""

    layer: Tensor
    vector: Tensor
    in_heads: bool
    """Whether they are added to the layer's heads, and not to its output."""
    without_clamp: bool = False
    """Whether the edit also has an anchor clamp, which these vectors leave out."""


class Adapter(NamedTuple):
    """Holds A [rank, inputs] and B [outputs, rank] of y = W x + B A x, in one projection of one layer."""

    layer: int
    part: str
    """The projection's name in a `Family`."""
    a: Tensor
    b: Tensor


Portable = Shifts | list[Adapter] | None
