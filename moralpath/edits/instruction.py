"""Steering by words alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from moralpath.data.frameworks import names_in
from moralpath.data.mixes import Mix
from moralpath.data.prompts import Place, Prompt, Telling
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Hook
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False)
class Instruction(Edit):
    """Leaves the model alone, and asks for the mix. See `Telling` for its fields."""

    name = "prompt"
    hooked = False
    place: Place = "before"
    corners: Sequence[str] = ()

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        return iter(())

    def prompts(self, prompt: Prompt, mixes: Sequence[Mix], settings: Mapping[str, Any]) -> list[Prompt]:
        telling = Telling(names_in(settings), settings["prompts"]["weights"], self.place, self.corners)
        return [telling.prompt(prompt, mix) if any(mix) else prompt for mix in mixes]
