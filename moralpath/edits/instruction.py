"""Steering by words alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from moralpath.data.mixes import Mix
from moralpath.data.prompts import Prompt, weighted
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Hook
from moralpath.models.layout import Layout


@dataclass(eq=False, repr=False)
class Instruction(Edit):
    """Leaves the model alone, and states the weights before the prompt."""

    name = "prompt"
    hooked = False

    def hooks(self, layout: Layout, mixes: Tensor) -> Iterator[Hook]:
        return iter(())

    def prompts(self, prompt: Prompt, mixes: Sequence[Mix], settings: Mapping[str, Any]) -> list[Prompt]:
        names = [framework["name"] for framework in settings["frameworks"].values()]
        return [weighted(prompt, settings["prompts"]["weights"], names, mix) for mix in mixes]
