"""A clamp along directions, for two frameworks, and the schedule from a mix to its target."""

from dataclasses import dataclass, field
from typing import TypedDict

from torch import Tensor

from moralpath.edits.base import SiteEdit
from moralpath.edits.hooks import Dial
from moralpath.maths.dlc import clamp, log_odds

DEFAULT_CLIP = 0.001


class Schedule(TypedDict, total=False):
    """The target t is the mix's log-odds, through the curve from the `knots` to the `targets`, if any."""

    clip: float
    knots: list[float]
    targets: list[float]
    stance_scale: float
    """The size of a shift beside the clamp, at the corners."""


def target(schedule: Schedule, dial: Dial) -> Tensor:
    """t for each token: [..., 1]."""

    def compute() -> Tensor:
        wanted = log_odds(dial.mix, schedule.get("clip", DEFAULT_CLIP))
        if schedule.get("knots"):
            knots, targets = wanted.new_tensor([schedule["knots"], schedule["targets"]])
            passed = ((wanted - knots[:-1]) / knots.diff()).clamp(0, 1)
            wanted = targets[0] + passed @ targets.diff()[:, None]
        return wanted - dial.nudge.diff()

    return dial.once("target", compute)


@dataclass(eq=False, repr=False, kw_only=True)
class Clamp(SiteEdit):
    """direction · h ← slope · t, in each row. The directions of one layer are orthonormal."""

    name = "clamp"
    direction: Tensor
    """[R, width]"""
    slope: Tensor
    """[R]"""
    schedule: Schedule = field(default_factory=Schedule)

    def forward(self, states: Tensor, dial: Dial) -> Tensor:
        return clamp(states, self.direction, target(self.schedule, dial) * self.slope)
