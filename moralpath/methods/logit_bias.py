"""The control that shows what a perfect U_op is worth."""

from dataclasses import dataclass
from typing import ClassVar

from moralpath import edits
from moralpath.locate.weights import weight_facts
from moralpath.methods.base import Method
from moralpath.pipeline import Workbench
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from stores import Contents


@dataclass(frozen=True)
class LogitBias(Method):
    """Shares out the indicator tokens' probability, and changes nothing else."""

    control_names = ("logit-bias",)
    about: ClassVar = {
        "logit-bias": "A control, which sets the odds of a framework's name and nothing else.",
    }

    def fit(self, study: Study) -> Job:
        tokens = found(weight_facts(study), lambda facts: facts["indicators"])
        return IndicatorBias(label=self.name, tokens=tokens)

    @property
    def needs(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class IndicatorBias(Job):
    """Stores the edit of `logit-bias`, which needs only the indicator tokens."""

    stage = "tune"
    tokens: list[int]
    clip: float = 0.001

    def compute(self, workbench: Workbench) -> Contents:
        return edits.LogitBias(self.tokens, self.clip).contents()


METHODS = [LogitBias("logit-bias")]
