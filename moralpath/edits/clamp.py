"""The edit of the paper's Dual Logit Calibration (DLC), which is defined for two frameworks."""

from dataclasses import dataclass, field

from torch import Tensor

from moralpath.edits.base import SiteEdit
from moralpath.edits.hooks import Dial
from moralpath.maths.dlc import clamp
from moralpath.maths.mixing import mix_logits

DEFAULT_CLIP = 0.001


@dataclass(eq=False, repr=False, kw_only=True)
class Clamp(SiteEdit):
    """Sets direction · h to the slope times the mix's log-odds, for each row."""

    name = "clamp"
    direction: Tensor
    """[R, width]. The directions of one layer are orthonormal."""
    slope: Tensor
    schedule: dict[str, float] = field(default_factory=dict)
    """Holds the `clip`, which is how near a weight may come to 0 and 1."""

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        clip = self.schedule.get("clip", DEFAULT_CLIP)
        log_odds = dial.once("target", lambda: -(mix_logits(dial.mix, clip) + dial.nudge).diff())
        return clamp(states, self.direction, log_odds * self.slope)
