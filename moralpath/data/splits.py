"""Seeded samples that keep their order as they grow, and splits that share no text."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import TypeVar

from moralpath.errors import MoralpathError

T = TypeVar("T")


def normalise_text(text: str) -> str:
    """Texts that differ only in case, spacing or punctuation are duplicates. Marks and symbols count."""
    if text.isascii():
        return " ".join(re.findall(r"[\w$+<=>|~]+", text.casefold()))
    kept = (own if _counts(own) else " " for own in unicodedata.normalize("NFKC", text).casefold())
    return " ".join("".join(kept).split())


def _counts(character: str) -> bool:
    return character == "_" or unicodedata.category(character).startswith(("L", "M", "N", "Sc", "Sm", "So"))


def row_hash(text: str) -> str:
    """Returns the hash by which a bundle remembers a row that it was fitted on, without holding its text."""
    return hashlib.sha256(normalise_text(text).encode()).hexdigest()[:16]


def skeleton(text: str) -> str:
    """Its letters and digits alone. Stored samples were drawn and grouped by this, so it must not change."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))


def shuffled(items: Iterable[T], text: Callable[[T], str], seed: int) -> list[T]:
    """The distinct items, in an order that depends on their text and not on their place in a file."""
    distinct: dict[tuple[bytes, str], T] = {}
    for item in items:
        rank = hashlib.sha256(f"{seed} {skeleton(text(item))}".encode()).digest()
        distinct.setdefault((rank, normalise_text(text(item))), item)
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


def deal(shares: Mapping[str, Sequence[T]], sizes: Mapping[str, int], what: str) -> dict[str, list[T]]:
    """So many items of each split's share. A split that outgrows its own takes what the others leave.

    The others take from one another before they touch the share of `test`, and `test` takes last. So their
    rows never depend on its size.
    """
    if sum(sizes.values()) > (count := sum(map(len, shares.values()))):
        asked = ", ".join(f"{size} to {name}" for name, size in sizes.items())
        raise MoralpathError(
            f"The sizes ask for {sum(sizes.values())} distinct {what} ({asked}), but there are only "
            f"{count}. Lower the --sizes options, or give more data."
        )
    splits = {name: list(shares[name][:size]) for name, size in sizes.items()}
    order = sorted(sizes, key=lambda name: name == "test")
    spare = [item for name in reversed(order) for item in shares[name][sizes[name] :]]
    for name in order:
        splits[name].extend(spare.pop() for _ in range(sizes[name] - len(splits[name])))
    return splits


def linked(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each text of the pairs, the least text that a chain of pairs connects it with."""
    groups: dict[str, set[str]] = {}
    for pair in pairs:
        smaller, larger = sorted((groups.setdefault(text, {text}) for text in pair), key=len)
        larger |= smaller
        groups |= dict.fromkeys(smaller, larger)
    least = {id(group): min(group) for group in {id(own): own for own in groups.values()}.values()}
    return {text: least[id(group)] for text, group in groups.items()}
