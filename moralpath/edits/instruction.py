"""Steers by rewording the prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from torch import Tensor

from moralpath.config.base import require
from moralpath.data.mixes import Mix
from moralpath.data.prompts import MixInstruction, Place, Prompt
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Hook
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False)
class Instruction(Edit):
    """Leaves the model alone, and asks for the mix in words. `MixInstruction` explains its fields."""

    name = "prompt"
    hooked = False
    place: Place = "before"
    corners: Sequence[str] = ()

    def check(self, shape: Mapping[str, Any], frameworks: int) -> None:
        require(self.place in get_args(Place), f"An instruction cannot go in the place {self.place!r}.")
        are_texts = isinstance(self.corners, list | tuple) and all(type(text) is str for text in self.corners)
        require(are_texts and len(self.corners) in (0, frameworks), "It needs a text for each framework.")

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        return iter(())

    def prompts(self, prompt: Prompt, mixes: Sequence[Mix], settings: Mapping[str, Any]) -> list[Prompt]:
        names = settings["frameworks"]["names"]
        instruction = MixInstruction(names, settings["prompts"]["weights"], self.place, self.corners)
        return [instruction.prompt(prompt, mix) if any(mix) else prompt for mix in mixes]
