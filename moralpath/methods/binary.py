"""Binary control alone: the paper's two poles."""

from dataclasses import dataclass

from moralpath.locate.branch_points import Shuffle, binary_control
from moralpath.methods.base import Method
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study


@dataclass(frozen=True)
class Binary(Method):
    """Hides the branch points' shared heads from the units of one framework."""

    graded = False
    mass_cure = "Hide fewer heads, with a higher --branches.gamma_attn."
    shuffle: Shuffle = None

    def fit(self, study: Study) -> Job:
        return binary_control(study, self.shuffle)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("heads", "units")

    def poles(self, study: Study) -> Method | None:
        return self if self == BINARY else None


BINARY = Binary("binary")
METHODS = [BINARY, Binary("random-heads", shuffle="heads")]
