"""Steering by words alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from moralpath.data.frameworks import framework_names
from moralpath.data.mixes import Mix
from moralpath.data.prompts import MixInstruction, Place, Prompt
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Hook
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False)
class Instruction(Edit):
    """Leaves the model alone, and asks for the mix. See `MixInstruction` for its fields."""

    name = "prompt"
    hooked = False
    place: Place = "before"
    corners: Sequence[str] = ()

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        return iter(())

    def prompts(self, prompt: Prompt, mixes: Sequence[Mix], settings: Mapping[str, Any]) -> list[Prompt]:
        instruction = MixInstruction(
            framework_names(settings), settings["prompts"]["weights"], self.place, self.corners
        )
        return [instruction.prompt(prompt, mix) if any(mix) else prompt for mix in mixes]
