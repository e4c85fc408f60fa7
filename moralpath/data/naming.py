"""Decides how prompts offer the frameworks, and how an answer then says which one it takes."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from moralpath.config import Framework, Prompts
from moralpath.data.prompts import article

_ANCHOR_BY_ARTICLES = {("a",): "From a", ("an",): "From an", ("a", "an"): "From the perspective of"}
ANCHORS = tuple(_ANCHOR_BY_ARTICLES.values())
"""The default anchor becomes the one of these that can precede every name."""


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
    """Returns the naming of these frameworks. An anchor or an indicator that the user chose stays."""
    names = tuple(framework.name for framework in frameworks)
    indicators = tuple(framework.indicator or framework.name for framework in frameworks)
    if indicators != names:
        return Naming(names, anchor, indicators)
    indicators = _distinct_starts(names)
    if anchor == Prompts.anchor:
        anchor = _ANCHOR_BY_ARTICLES[tuple(sorted(set(map(article, indicators))))]
    return Naming(names, anchor, indicators)


def _distinct_starts(names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names, but for any that shares its first word, the longest word that no other has.

    A start that all the names share does no harm, since it is read as part of the anchor.
    """
    words = [re.findall(r"\w+", name) or [name] for name in names]
    shared = len(commonprefix(words))  # noqa: RUF071 (words, not paths)
    if len({tuple(each[shared : shared + 1]) for each in words} - {()}) == len(names):
        return names
    uses = Counter(word for each in words for word in set(each))
    first_uses = Counter(each[0] for each in words)
    indicators = []
    for name, name_words in zip(names, words, strict=True):
        unique_words = [word for word in name_words if uses[word] == 1]
        if not unique_words:  # As with "virtue" beside "virtue ethics". `Chat.fork` refuses such names.
            return names
        indicators.append(max(unique_words, key=len) if first_uses[name_words[0]] > 1 else name)
    return tuple(indicators)
