"""Cut a list of rows into chunks, each keyed on its own rows."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from stores.keys import digest


class Chunk(NamedTuple):
    start: int
    stop: int
    key: str
    stored: bool


def plan_chunks(recipe: str, rows: Sequence[Any], size: int, has: Callable[[str], bool]) -> list[Chunk]:
    """Cover the rows with as many stored chunks as possible.

    Chunks never cross a multiple of `size`. A shorter chunk, left by a run with fewer rows, is reused.
    """
    hashes = [digest(row) for row in rows]

    def chunk(start: int, stop: int) -> Chunk:
        key = digest(recipe, hashes[start:stop])
        return Chunk(start, stop, key, has(key))

    @cache
    def cover(start: int, stop: int) -> list[Chunk]:
        whole = chunk(start, stop)
        if whole.stored:
            return [whole]
        heads = (chunk(start, middle) for middle in range(start + 1, stop))
        ways = [[whole], *([head, *cover(head.stop, stop)] for head in heads if head.stored)]
        return min(ways, key=missing_rows)

    return [part for at in range(0, len(rows), size) for part in cover(at, min(at + size, len(rows)))]


def missing_rows(chunks: Sequence[Chunk]) -> int:
    return sum(chunk.stop - chunk.start for chunk in chunks if not chunk.stored)
