"""The paper's Prompt-Only baseline."""

from dataclasses import dataclass
from typing import ClassVar

from moralpath import edits
from moralpath.data.prompts import MixInstruction
from moralpath.methods.base import Method
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Contents


@dataclass(frozen=True)
class PromptOnly(Method):
    """No intervention: an instruction states the weights."""

    about: ClassVar = {
        "prompt-only": "It leaves the model alone, and states the weights in the prompt.",
    }
    hooked = False
    mass_cure = "Change --prompts.weights."

    def fit(self, study: Study) -> Job:
        return NothingToFit(label=self.name)

    @property
    def needs(self) -> tuple[str, ...]:
        return ()

    def instruction(self, study: Study) -> MixInstruction:
        return MixInstruction(study.corpus.names, study.config.prompts.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class NothingToFit(Job):
    stage = "tune"

    def compute(self, workbench: Workbench) -> Contents:
        return edits.Instruction().contents()


METHODS = [PromptOnly("prompt-only")]
