"""Cuts a job's rows into chunks, so that more rows reuse what is stored."""

from collections.abc import Callable
from functools import cache

Span = tuple[int, int]


def plan_chunks(row_count: int, size: int, is_stored: Callable[[int, int], bool]) -> list[Span]:
    """Returns the start and stop of each chunk, with as few rows as possible in chunks that are not stored.

    No chunk crosses a multiple of `size`. A shorter chunk, left by a run with fewer rows, is reused.
    """
    is_stored = cache(is_stored)

    def missing_rows(spans: list[Span]) -> int:
        return sum(stop - start for start, stop in spans if not is_stored(start, stop))

    @cache
    def cover(start: int, stop: int) -> list[Span]:
        options = [[(start, stop)]]
        if not is_stored(start, stop):
            middles = [middle for middle in range(start + 1, stop) if is_stored(start, middle)]
            options += [[(start, middle), *cover(middle, stop)] for middle in middles]
        return min(options, key=missing_rows)

    return [
        span for start in range(0, row_count, size) for span in cover(start, min(start + size, row_count))
    ]
