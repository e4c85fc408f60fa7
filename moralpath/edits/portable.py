"""What other programs can carry of an edit, at one mix."""

from typing import NamedTuple

from torch import Tensor


class Shifts(NamedTuple):
    """Vectors that are added to the states."""

    layer: Tensor
    """[R]"""
    vector: Tensor
    """[R, width]"""
    in_heads: bool
    """They are added to the layer's heads, and not to its output."""
    without_clamp: bool = False
    """The edit has an anchor clamp too."""


class Adapter(NamedTuple):
    """y = W x + B A x, in one projection of one layer."""

    layer: int
    part: str
    """Its name in a `Family`."""
    a: Tensor
    """[rank, inputs]"""
    b: Tensor
    """[outputs, rank]"""


Portable = Shifts | list[Adapter] | None
