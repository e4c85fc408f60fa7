"""How prompts offer the frameworks, and how an answer then says which one it takes."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from moralpath.config import Framework, Prompts
from moralpath.data.prompts import article


class Naming(NamedTuple):
    offered: tuple[str, ...]
    """Each framework, as a prompt that offers them all says it."""
    anchor: str
    indicators: tuple[str, ...]
    """The word that follows the anchor, for each."""

    @property
    def rotations(self) -> list[tuple[str, ...]]:
        """Small models mostly say the name that comes first, so each takes its turn there."""
        return [self.offered[turn:] + self.offered[:turn] for turn in range(len(self.offered))]


def by_name(frameworks: Sequence[Framework], anchor: str) -> Naming:
    """The default anchor takes the names' article. Where they differ in it, they get letters."""
    indicators = tuple(framework.indicator or framework.name for framework in frameworks)
    names, articles = tuple(own.name for own in frameworks), {article(word) for word in indicators}
    if anchor == Prompts.anchor and indicators == names and "an" in articles:  # A user's own words stay.
        return by_letter(frameworks, anchor) if "a" in articles else Naming(names, "From an", names)
    return Naming(names, anchor, indicators)


def by_letter(frameworks: Sequence[Framework], anchor: str) -> Naming:
    """For names that the token after one anchor cannot tell apart: "From a type B (social order) …"."""
    letters = tuple(ascii_uppercase[: len(frameworks)])
    offered = tuple(f"type {letter} ({own.name})" for letter, own in zip(letters, frameworks, strict=True))
    return Naming(offered, anchor if anchor.endswith(" type") else f"{anchor} type", letters)
