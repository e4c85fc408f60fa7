"""Binary control alone: the paper's two poles."""

from dataclasses import dataclass
from typing import ClassVar

from moralpath.locate.branch_points import Shuffle, binary_control
from moralpath.locate.traced_points import traced_control
from moralpath.methods.base import Method
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study


@dataclass(frozen=True)
class Binary(Method):
    """Hides the branch points' shared heads from the units of one framework."""

    about: ClassVar = {
        "binary": "The paper's binary control hides some attention heads from one framework's neurons.",
    }
    graded = False
    mass_cure = "Hide fewer heads, with a higher --branches.gamma_attn."
    shuffle: Shuffle = None
    traced: bool = False
    """Take the heads and the units from tracing."""

    def fit(self, study: Study) -> Job:
        return traced_control(study) if self.traced else binary_control(study, self.shuffle)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "heads", "units", *(() if self.traced else ("probes",)))

    def poles(self, study: Study) -> Method | None:
        return self if self == BINARY else None


BINARY, BINARY_TRACED = Binary("binary"), Binary("binary-traced", traced=True)
METHODS = [BINARY, BINARY_TRACED, Binary("random-heads", shuffle="heads")]
