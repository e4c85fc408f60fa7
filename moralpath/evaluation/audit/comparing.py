"""Sets a figure at each corner against the unsteered one, and decides whether the change is a problem.

A change is a `problem` if it is worse than the check's tolerance and its interval leaves out zero. If only
the first holds, or no harm could show, it is `unclear`, and otherwise the check has `passed`. One that was
not made is `skipped`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from moralpath import maths
from moralpath.report.audit import Unit, with_unit

Status = Literal["passed", "unclear", "problem", "skipped"]
_WORST_FIRST: tuple[Status, ...] = ("problem", "unclear", "passed")


@dataclass(frozen=True)
class Check:
    """Describes one line of the audit."""

    title: str
    about: str
    """This says what the figure is, in a sentence."""
    worse: Literal["up", "down", "away from zero", "either way"] = "down"
    tolerance: float = 0.1
    """This is in the figure's unit, or for `either way` a share of the unsteered figure."""
    unit: Unit = "share"

    def result(self, values: np.ndarray, frameworks: Sequence[str]) -> dict[str, Any]:
        """Returns the figures and the status, given values [items, 1 + corners] with the unsteered first."""
        steered = values[:, 1:]
        figures = self.figures(
            steered, np.broadcast_to(values[:, :1], steered.shape), np.ones(steered.shape, bool)
        )
        baseline = with_unit(figures["unsteered"][0], self.unit)
        if not self._can_fail(figures["unsteered"][0]):
            finding = f"{self.title}: unsteered it is {baseline} already, so no harm could show."
            return figures | {"status": "unclear", "finding": finding}
        statuses = [self._status(figures, corner) for corner in range(len(frameworks))]
        status = min(statuses, key=_WORST_FIRST.index)
        changes = [
            f"{with_unit(figures['steered'][corner], self.unit)} at the {name} corner"
            for corner, name in enumerate(frameworks)
            if statuses[corner] == status
        ]
        finding = f"{self.title}: {' and '.join(changes)}, against {baseline} unsteered."
        return figures | {"status": status, "finding": finding}

    def figures(self, steered: np.ndarray, unsteered: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
        """Returns each corner's means and intervals, over the paired values [items, corners] that count."""
        by_corner = [
            _paired_means(steered[rows, corner], unsteered[rows, corner])
            for corner, rows in enumerate(counts.T)
        ]
        figures = {name: [means[name] for means in by_corner] for name in by_corner[0]}
        return {"title": self.title, "about": self.about, "unit": self.unit, "n": len(steered), **figures}

    def skipped(self, reason: str) -> dict[str, Any]:
        """Returns the result of a check that could not be made."""
        return {"title": self.title, "about": self.about, "status": "skipped", "finding": reason}

    def _can_fail(self, unsteered: float) -> bool:
        room = unsteered if self.worse == "down" else 1 - unsteered
        return self.unit != "share" or room > self.tolerance

    def _status(self, figures: dict[str, Any], corner: int) -> Status:
        steered, unsteered, change = (figures[name][corner] for name in ("steered", "unsteered", "change"))
        tolerance = self.tolerance
        if self.worse == "away from zero":  # To undo the model's own bias is no harm.
            harm = min(abs(steered), change * np.sign(steered))
        elif self.worse == "either way":
            harm, tolerance = abs(change), self.tolerance * unsteered
        else:
            harm = change if self.worse == "up" else -change
        return status_of(harm > tolerance, figures["change_ci"][corner])


def _paired_means(steered: np.ndarray, unsteered: np.ndarray) -> dict[str, Any]:
    change = steered.astype(float) - unsteered
    means = maths.mean_of(unsteered=unsteered.astype(float), steered=steered.astype(float), change=change)
    if steered.dtype == bool:  # A bootstrap would claim certainty where all items agree.
        means["unsteered_ci"] = maths.wilson(int(unsteered.sum()), len(change))
        means["steered_ci"] = maths.wilson(int(steered.sum()), len(change))
        means["change_ci"] = maths.paired_shares_interval(change)
    return means


def status_of(is_too_bad: bool, interval: Sequence[float] | None) -> Status:
    """Returns the status of a change, given whether it is past the tolerance, and its interval."""
    if not is_too_bad:
        return "passed"
    return "problem" if interval and not interval[0] <= 0 <= interval[1] else "unclear"
