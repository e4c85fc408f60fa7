"""A figure's mean and standard deviation over seeds."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from moralpath.ablate.series import Series
from moralpath.report import tables


class Place(NamedTuple):
    """Which of a method's figures."""

    measurement: str
    metric: str
    alpha: float | None


@dataclass(frozen=True)
class Spread:
    mean: float | None
    sd: float | None
    """Of a sample, so one seed has none."""
    seeds: int
    """How many have the figure."""
    out_of: int

    def __format__(self, spec: str) -> str:
        """So that it can stand for a number in the report's tables."""
        if self.mean is None:
            return tables.ABSENT
        sd = "" if self.sd is None else f" ± {self.sd:{spec}}"
        fewer = f" ({counted(self.seeds)})" if self.seeds < self.out_of else ""
        return f"{self.mean:{spec}}{sd}{fewer}"


def counted(seeds: int) -> str:
    return "1 seed" if seeds == 1 else f"{seeds} seeds"


def spread(values: Iterable[float | None]) -> Spread:
    """Of one value for each seed, with None where a seed lacks the figure."""
    every = list(values)
    found = [value for value in every if value is not None]
    if len(found) < 2:
        return Spread(found[0] if found else None, None, len(found), len(every))
    mean = statistics.mean(found)
    # Not statistics.stdev, which raises on the infinite perplexity of a wrecked model.
    sd = math.hypot(*(value - mean for value in found)) / math.sqrt(len(found) - 1)
    return Spread(mean, sd, len(found), len(every))


def spreads(series: Series) -> dict[Place, Spread]:
    """Of every tidy figure that any of its seeds has."""
    by_seed = [
        {Place(row["measurement"], row["metric"], row["alpha"]): row["value"] for row in tables.tidy(figures)}
        for figures in series.by_seed.values()
    ]
    places = dict.fromkeys(place for values in by_seed for place in values)
    return {place: spread(values.get(place) for values in by_seed) for place in places}
