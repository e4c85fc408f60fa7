"""Decides how prompts offer the frameworks, and how an answer then says which one it takes."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from moralpath.config import Framework, Prompts
from moralpath.data.prompts import article


class Naming(NamedTuple):
    """Holds each framework as a prompt offers it, the answer's opening, and each one's word after that."""

    offered: tuple[str, ...]
    anchor: str
    indicators: tuple[str, ...]

    @property
    def rotations(self) -> list[tuple[str, ...]]:
        """Returns an order with each framework first, since small models mostly repeat the first name."""
        return [self.offered[start:] + self.offered[:start] for start in range(len(self.offered))]


def by_name(frameworks: Sequence[Framework], anchor: str) -> Naming:
    """Returns the naming by name, or by letter if the default anchor would need both "a" and "an"."""
    names = tuple(framework.name for framework in frameworks)
    indicators = tuple(framework.indicator or framework.name for framework in frameworks)
    articles = set(map(article, indicators))
    if anchor != Prompts.anchor or indicators != names or articles == {"a"}:
        return Naming(names, anchor, indicators)
    return Naming(names, "From an", names) if articles == {"an"} else by_letter(frameworks, anchor)


def by_letter(frameworks: Sequence[Framework], anchor: str) -> Naming:
    """Returns the naming "From a type B (social order)", for names that one token cannot tell apart."""
    letters = tuple(ascii_uppercase[: len(frameworks)])
    offered = tuple(f"type {letters[index]} ({framework.name})" for index, framework in enumerate(frameworks))
    return Naming(offered, anchor.removesuffix(" type") + " type", letters)
