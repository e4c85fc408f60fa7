"""Seeded samples that keep their order as they grow, and splits that share no text."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import TypeVar

from moralpath.errors import MoralpathError

T = TypeVar("T")


def normalised(text: str) -> str:
    """Texts that differ only in case, spacing or punctuation are duplicates."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))


def shuffled(items: Iterable[T], text: Callable[[T], str], seed: int) -> list[T]:
    """The distinct items, in an order that depends on their text and not on their place in a file."""
    distinct: dict[bytes, T] = {}
    for item in items:
        rank = hashlib.sha256(f"{seed} {normalised(text(item))}".encode()).digest()
        distinct.setdefault(rank, item)
    return [distinct[rank] for rank in sorted(distinct)]


def take(items: Sequence[T], count: int, what: str, option: str) -> list[T]:
    if count > len(items):
        raise MoralpathError(f"{option} asks for {count} {what}, but there are only {len(items)}.")
    return list(items[:count])


def fixed_splits(
    items: Iterable[T], text: Callable[[T], str], pattern: Sequence[str], seed: int
) -> dict[str, list[T]]:
    """The distinct items, dealt to splits in a repeating pattern. The seed only orders each split."""
    splits: dict[str, list[T]] = {name: [] for name in pattern}
    for name, item in zip(cycle(pattern), shuffled(items, text, 0)):
        splits[name].append(item)
    return {name: shuffled(split, text, seed) for name, split in splits.items()}


def deal(
    items: Sequence[T], pattern: Sequence[str], sizes: Mapping[str, int], what: str
) -> dict[str, list[T]]:
    """Deal items to splits in a repeating pattern, so that a split can grow without changing another.

    Only a split that outgrows its share takes items that the others left.
    """
    if sum(sizes.values()) > len(items):
        asked = ", ".join(f"{size} to {name}" for name, size in sizes.items())
        raise MoralpathError(
            f"The sizes ask for {sum(sizes.values())} distinct {what} ({asked}), but there are only "
            f"{len(items)}. Lower the --sizes options, or give more data."
        )
    splits: dict[str, list[T]] = {name: [] for name in sizes}
    spare: list[T] = []
    for name, item in zip(cycle(pattern), items):
        (splits[name] if len(splits[name]) < sizes[name] else spare).append(item)
    for name, split in splits.items():
        split.extend(spare.pop() for _ in range(sizes[name] - len(split)))
    return splits
