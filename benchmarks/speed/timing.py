"""Time several ways to do one piece of work, and hold them to the same result."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    work: str
    seconds: float
    baseline: str
    baseline_seconds: float
    difference: float | None = None
    """The largest between the two results, where they should be equal."""


def race(*ways: Callable[[], Any], rounds: int) -> list[tuple[float, Any]]:
    """Each way's median seconds and its last result. They take turns, so that drift hits all alike."""
    times: list[list[float]] = [[] for _ in ways]
    results: list[Any] = [None] * len(ways)
    for _ in range(rounds):
        for number, way in enumerate(ways):
            start = time.perf_counter()
            results[number] = way()
            times[number].append(time.perf_counter() - start)
    return [(median(own), result) for own, result in zip(times, results, strict=True)]


def difference(ours: Any, theirs: Any, tolerance: float) -> float:
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)
    return float(np.abs(ours - theirs).max())
