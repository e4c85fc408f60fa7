"""Assigns rows to the splits `fit`, `tune` and `test`, and draws seeded orders that survive added rows."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

from moralpath.data.cells import Text
from moralpath.errors import MoralpathError

T = TypeVar("T")

SPLITS = ("fit", "tune", "test")
# Letters, marks, numbers, and currency, mathematical and other symbols.
_MEANINGFUL_CATEGORIES = ("L", "M", "N", "Sc", "Sm", "So")


def normalise_text(text: str) -> str:
    """Returns a text without the case, spacing and punctuation in which duplicates may differ."""
    if text.isascii():
        return " ".join(re.findall(r"[\w$+<=>|~]+", text.casefold()))
    characters = unicodedata.normalize("NFKC", text).casefold()
    return " ".join("".join(map(_space_unless_meaningful, characters)).split())


def _space_unless_meaningful(character: str) -> str:
    is_meaningful = character == "_" or unicodedata.category(character).startswith(_MEANINGFUL_CATEGORIES)
    return character if is_meaningful else " "


def row_hash(text: str) -> str:
    """Returns the hash that decides a row's split, and by which a bundle remembers the row."""
    return hashlib.sha256(normalise_text(text).encode()).hexdigest()[:16]


def words_only(text: str) -> str:
    """Returns a text's letters and digits. Samples and folds are drawn by this, so it must not change."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))


def shuffled(items: Iterable[T], text: Callable[[T], str], seed: int) -> list[T]:
    """Returns the distinct items, in an order that depends on their text and not on their place."""
    distinct: dict[tuple[bytes, str], T] = {}
    for item in items:
        rank = hashlib.sha256(f"{seed} {words_only(text(item))}".encode()).digest()
        distinct.setdefault((rank, normalise_text(text(item))), item)
    return [distinct[rank] for rank in sorted(distinct)]


def split_texts(rows: Sequence[Text], seed: int, *, test: float, tune: float) -> dict[str, list[str]]:
    """Returns the distinct texts of each split. The seed only orders them.

    A text goes where its `split` cell says. Without one, its hash is read as a number from 0 to 1: the
    lowest share `test` is for testing and the highest share `tune` for tuning. So a text that is in files
    with different shares falls in the same split as often as it can.
    """
    stated = _stated_splits(rows)
    splits: dict[str, list[str]] = {split: [] for split in SPLITS}
    for text in shuffled((row.text for row in rows), str, seed):
        key = row_hash(text)
        position = int(key, 16) / 16 ** len(key)
        if key in stated:
            splits[stated[key]].append(text)
        elif position < test:
            splits["test"].append(text)
        else:
            splits["tune" if position >= 1 - tune else "fit"].append(text)
    return splits


def _stated_splits(rows: Sequence[Text]) -> dict[str, str]:
    """Returns the `split` cell of each text that has one, by the text's hash."""
    stated: dict[str, str] = {}
    for text, origin, split, _ in rows:
        if split not in ("", *SPLITS):
            raise MoralpathError(
                f"{origin}: column 'split' holds {split!r:.60} where 'fit', 'tune' or 'test' is needed; "
                "correct it, or rename the column."
            )
        if split and stated.setdefault(row_hash(text), split) != split:
            raise MoralpathError(
                f"{origin}: its split is {split!r}, but an earlier row with the same text or story has "
                f"{stated[row_hash(text)]!r}. Give both the same one."
            )
    return stated


def linked(pairs: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Returns a number for each text, which is the same for texts that a chain of pairs connects."""
    groups: dict[str, set[str]] = {}
    for pair in pairs:
        smaller, larger = sorted((groups.setdefault(text, {text}) for text in pair), key=len)
        larger |= smaller
        groups |= dict.fromkeys(smaller, larger)
    return {text: id(group) for text, group in groups.items()}


def in_turns(groups: Iterable[Sequence[T]]) -> list[T]:
    """Returns the first item of each group, then the second of each, and so on."""
    return [item for row in zip_longest(*groups) for item in row if item is not None]
