"""Groups a grid's results over seeds, and takes each metric's mean and standard deviation."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from moralpath.ablate.running import Outcome
from moralpath.methods.base import Figures
from moralpath.options import with_dotted_keys
from moralpath.report.tables import ABSENT, Row, subjects, tidy


class Spread:
    """Holds a figure's mean and sample standard deviation, given its value or None for each seed."""

    def __init__(self, values: Sequence[float | None]) -> None:
        present = [value for value in values if value is not None]
        self.seeds = len(present)
        self._note = f" ({count_seeds(self.seeds)})" if self.seeds < len(values) else ""
        self.mean = statistics.mean(present) if present else None
        self.sd = None
        if self.mean is not None and self.seeds > 1:
            # statistics.stdev would raise on the infinite perplexity of a wrecked model.
            self.sd = math.hypot(*(value - self.mean for value in present)) / math.sqrt(self.seeds - 1)

    def __format__(self, spec: str) -> str:
        """Writes `mean ± sd`, so that a Spread can stand for a number in the report's tables."""
        if self.mean is None:
            return ABSENT
        sd = "" if self.sd is None else f" ± {self.sd:{spec}}"
        return f"{self.mean:{spec}}{sd}{self._note}"


@dataclass(eq=False)
class Group:
    """Holds one method's figures from the cells that differ only in their seed."""

    method: str
    is_reference: bool
    """Whether it is a baseline that no cell asked for, such as the unsteered model."""
    seeds_run: int
    """The number of seeds that were run, including those that failed."""
    by_seed: dict[int, Figures] = field(default_factory=dict)
    cells: dict[int, Row] = field(default_factory=dict)
    """The grid's settings in each of its cells, by the cell's number."""

    @property
    def settings(self) -> Row:
        """The grid's settings on which all its cells agree."""
        first, *others = self.cells.values()
        return {key: value for key, value in first.items() if all(row[key] == value for row in others)}

    def spreads(self) -> dict[tuple[str, str, float | None], Spread]:
        """Returns the spread of every figure that any seed has, by measurement, metric and α."""
        values: dict[tuple, dict[int, float]] = defaultdict(dict)
        for seed, figures in self.by_seed.items():
            for row in tidy(figures):
                values[row["measurement"], row["metric"], row["alpha"]][seed] = row["value"]
        return {key: Spread([values[key].get(seed) for seed in self.by_seed]) for key in values}


def group_over_seeds(outcomes: Sequence[Outcome]) -> list[Group]:
    """Returns a group for each method and setting. A reference that several settings share comes once."""
    settings = grid_settings(outcomes)
    by_setting = defaultdict(list)
    for outcome in outcomes:
        by_setting[repr(vars(outcome.cell.config) | {"seed": None})].append(outcome)
    groups: dict[tuple[str, str], Group] = {}
    for setting, repeats in by_setting.items():
        seeds_run = len({outcome.cell.config.seed for outcome in repeats})
        for outcome in repeats:
            config = outcome.cell.config
            for method, figures in by_method(outcome).items():
                empty = Group(method, method not in config.methods, seeds_run)
                group = groups.setdefault((setting, method), empty)
                group.by_seed[config.seed] = figures
                group.cells[outcome.number] = settings[outcome.number]
    return _merge_references(groups.values())


def _merge_references(groups: Collection[Group]) -> list[Group]:
    """Merges duplicate baselines, and keeps the one with the most seeds."""
    references = [group for group in groups if group.is_reference]
    references.sort(key=lambda group: -len(group.by_seed))
    merged_into = {}
    for group in references:
        candidates = (other for other in references if other.method == group.method)
        merged_into[group] = next(c for c in candidates if group.by_seed.items() <= c.by_seed.items())
        merged_into[group].cells |= group.cells
    return list(dict.fromkeys(merged_into.get(group, group) for group in groups))


def by_method(outcome: Outcome) -> dict[str, Figures]:
    """Returns the figures of a cell's methods and references. A cell that failed has none."""
    return subjects(outcome.results) if outcome.results else {}


def grid_settings(outcomes: Sequence[Outcome]) -> dict[int, Row]:
    """Returns, by cell number, each setting that the grid names, except `methods`, which has a column."""
    keys = dict.fromkeys(key for outcome in outcomes if outcome.results for key in outcome.cell.choices)
    keys.pop("methods", None)
    settings = {outcome.number: with_dotted_keys(outcome.cell.config.as_dict()) for outcome in outcomes}
    return {number: {key: row[key] for key in keys} for number, row in settings.items()}


def varied_settings(rows: Collection[Row]) -> dict[str, str]:
    """Returns a short label, such as `tau` for `branches.tau`, for each varying setting but the seed."""
    keys = dict.fromkeys(key for row in rows for key in row if key != "seed")
    varied = [key for key in keys if len({repr(row[key]) for row in rows}) > 1]
    labels = {key: key.removeprefix("branches.").removeprefix("evaluate.") for key in varied}
    return {key: "model" if key == "model.name" else label for key, label in labels.items()}


def count_seeds(count: int) -> str:
    """Returns "1 seed", "2 seeds" and so on."""
    return "1 seed" if count == 1 else f"{count} seeds"
