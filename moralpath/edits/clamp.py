"""The edit of the paper's Dual Logit Calibration (DLC), which is defined for two frameworks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from moralpath.config.base import require
from moralpath.edits.base import SiteEdit, check_number, check_unit_length
from moralpath.edits.hooks import Dial
from moralpath.maths.dlc import clamp
from moralpath.maths.mixing import mix_logits

DEFAULT_CLIP = 0.001


@dataclass(eq=False, repr=False, kw_only=True)
class Clamp(SiteEdit):
    """Sets direction · h to the slope times the mix's log-odds, for each row."""

    name = "clamp"
    vectors = "direction"
    direction: Tensor
    """[R, width]. The directions of one layer are orthonormal."""
    slope: Tensor
    schedule: dict[str, float] = field(default_factory=dict)
    """Holds the `clip`, which is how near a weight may come to 0 and 1."""

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        super().check(shape, frameworks)
        require(frameworks == 2, "A clamp is for two frameworks.")
        rows = len(self.layer)
        self.check_arrays(torch.float32, direction=[rows, self.site_width(shape)], slope=[rows])
        check_unit_length(self.direction)
        require(self.schedule.keys() <= {"clip"}, "Its schedule has an unknown option.")
        check_number("clip", self.schedule.get("clip", DEFAULT_CLIP), 1e-30, 0.5)

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        clip = self.schedule.get("clip", DEFAULT_CLIP)
        log_odds = dial.once("target", lambda: -(mix_logits(dial.mix, clip) + dial.nudge).diff())
        return clamp(states, self.direction, log_odds * self.slope)
