"""A grid's outcomes as series: one method at one setting, over the seeds."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from moralpath.ablate.running import Outcome
from moralpath.methods.base import Figures
from moralpath.options import with_dotted_keys
from moralpath.report import tables
from moralpath.report.tables import Row


@dataclass(frozen=True)
class Series:
    method: str
    own: bool
    """False for what its cells measured only for reference."""
    by_seed: dict[int, Figures]
    tried: int
    """How many seeds were run, with those that failed."""
    cells: dict[int, Row]
    """The settings of each cell that measured it, by the cell's number."""

    def settings(self, keys: Sequence[str], mixed: Any) -> Row:
        """`mixed` stands for a setting in which its cells differ."""
        first, *others = self.cells.values()
        return {key: first[key] if all(row[key] == first[key] for row in others) else mixed for key in keys}


def gather(outcomes: Sequence[Outcome]) -> list[Series]:
    """Each cell's own methods. What cells measure only for reference, many share: that comes once."""
    alike: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        alike.setdefault(repr(settings_of(outcome) | {"seed": None}), []).append(outcome)
    return _shared_once([series for group in alike.values() for series in _series_of(group)])


def has_seeds(gathered: Sequence[Series]) -> bool:
    return any(series.tried > 1 for series in gathered)


def settings_of(outcome: Outcome) -> Row:
    """All of them, since other cells may have chosen one that this cell has not."""
    return with_dotted_keys(outcome.cell.config.as_dict())


def chosen(outcomes: Sequence[Outcome]) -> list[str]:
    """The settings that the grid names. The methods have a column of their own."""
    keys = dict.fromkeys(key for outcome in outcomes if outcome.results for key in outcome.cell.choices)
    return [key for key in keys if key != "methods"]


def varied(keys: Sequence[str], settings: Sequence[Row]) -> list[str]:
    return [key for key in keys if len({repr(row[key]) for row in settings}) > 1]


def short_name(key: str) -> str:
    """`branches.tau` as `tau`, where that is clear."""
    return "model" if key == "model.name" else key.removeprefix("branches.").removeprefix("evaluate.")


def _series_of(alike: Sequence[Outcome]) -> Iterator[Series]:
    """Of cells that differ only in their seed."""
    measured = [(o, settings_of(o), tables.subjects(o.results)) for o in alike if o.results]
    tried = len({outcome.cell.config.seed for outcome in alike})
    for method in dict.fromkeys(method for *_, subjects in measured for method in subjects):
        having = [(o, settings, subjects[method]) for o, settings, subjects in measured if method in subjects]
        yield Series(
            method=method,
            own=method in alike[0].cell.config.methods,
            by_seed={outcome.cell.config.seed: figures for outcome, _, figures in having},
            tried=tried,
            cells={outcome.number: settings for outcome, settings, _ in having},
        )


def _shared_once(gathered: Sequence[Series]) -> list[Series]:
    """A reference joins one that holds all its figures, seed for seed, as it may have lost a seed or two."""
    kept = {place: series for place, series in enumerate(gathered) if series.own}
    references = [(place, series) for place, series in enumerate(gathered) if not series.own]
    held: dict[int, set[tuple[str, int, str]]] = {}
    shown_at = {place: place for place in range(len(gathered))}
    for place, series in sorted(references, key=lambda pair: -len(pair[1].by_seed)):
        figures = {(series.method, seed, json.dumps(found)) for seed, found in series.by_seed.items()}
        host = next((other for other in held if figures <= held[other]), None)
        if host is None:
            kept[place], held[place] = series, figures
        else:
            kept[host] = replace(kept[host], cells=kept[host].cells | series.cells)
            shown_at[host] = min(shown_at[host], place)
    return [kept[place] for place in sorted(kept, key=shown_at.__getitem__)]
