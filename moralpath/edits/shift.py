"""Shifts the states toward each framework, by how far its weight is above an even share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from moralpath.edits.base import SiteEdit, check_width
from moralpath.edits.hooks import Dial
from moralpath.edits.portable import Portable, Shifts


@dataclass(eq=False, repr=False, kw_only=True)
class Shift(SiteEdit):
    """Adds Σ_e (w_e − 1/N) c_e to the states, for a mix w of N frameworks. An even mix changes nothing."""

    name = "shift"
    vectors = "toward"
    toward: Tensor
    """The vectors c: [R, N, width]."""

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        check_width(self.toward, states)
        return states + (dial.mix - 1 / dial.mix.shape[-1]) @ self.toward.sum(0)

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        self.check_arrays(torch.float32, toward=[len(self.layer), frameworks, self.site_width(shape)])

    def portable(self, mix: Tensor) -> Portable:
        vector = (mix - 1 / len(mix)) @ self.toward
        return None if self.site == "down" else Shifts(self.layer, vector, self.site == "heads")
