"""The outcomes of a grid as tables and files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from moralpath.ablate.grid import Cell
from moralpath.ablate.running import Outcome
from moralpath.options import flattened
from moralpath.report import formats, tables
from moralpath.report.tables import Row, Sheet, Subject
from stores.files import write_file

FORMATS = {"markdown": ("md", formats.as_markdown), "latex": ("tex", formats.as_latex)}


def sheets(outcomes: Sequence[Outcome], intervals: bool) -> list[Sheet]:
    shown = _subjects(outcomes)
    return [tables.overview(shown), *tables.against_alpha(shown, intervals)] if shown else []


def write_tables(outcomes: Sequence[Outcome], out: Path, wanted: Sequence[str]) -> None:
    cells = [
        {
            "cell": o.number,
            "settings": o.cell.choices,
            "follows": o.follows,
            "error": o.error,
            "results": o.results,
        }
        for o in outcomes
    ]
    write_file(out / "ablation.json", json.dumps(cells, indent=1))
    rows = [
        labels | row
        for _, (labels, figures) in _labelled(outcomes, _chosen(outcomes))
        for row in tables.tidy(figures)
    ]
    write_file(out / "ablation.csv", formats.as_csv(rows))
    for suffix, render in (FORMATS[name] for name in wanted):
        write_file(out / f"ablation.{suffix}", "\n".join(map(render, sheets(outcomes, intervals=True))))


def _subjects(outcomes: Sequence[Outcome]) -> list[Subject]:
    """Each cell's own methods. What cells measure only for reference, many share: that comes once."""
    varied = [key for key in _chosen(outcomes) if len({repr(_setting(o.cell, key)) for o in outcomes}) > 1]
    groups: dict[Any, list[Subject]] = {}
    for outcome, subject in _labelled(outcomes, varied):
        method = subject.labels["method"]
        own = method in outcome.cell.config.methods
        groups.setdefault((method, outcome.number if own else json.dumps(subject.figures)), []).append(
            subject
        )
    return [Subject(_shortened(_agreed(group)), group[0].figures) for group in groups.values()]


def _labelled(outcomes: Sequence[Outcome], keys: Sequence[str]) -> Iterator[tuple[Outcome, Subject]]:
    for outcome in outcomes:
        settings = {key: _setting(outcome.cell, key) for key in keys}
        for method, figures in tables.subjects(outcome.results).items() if outcome.results else ():
            yield outcome, Subject({"cell": outcome.number, "method": method} | settings, figures)


def _agreed(group: Sequence[Subject]) -> Row:
    """A shared row keeps the labels that hold for all its cells."""
    return {
        name: value if all(labels[name] == value for labels, _ in group) else tables.ABSENT
        for name, value in group[0].labels.items()
    }


def _shortened(labels: Row) -> Row:
    """`branches.tau` as `tau`, where that is clear."""
    short = {name: "model" if name == "model.name" else name.removeprefix("branches.") for name in labels}
    return {short[name].removeprefix("evaluate."): value for name, value in labels.items()}


def _chosen(outcomes: Sequence[Outcome]) -> list[str]:
    """The settings that the grid names. The methods have a column of their own."""
    keys = dict.fromkeys(key for outcome in outcomes if outcome.results for key in outcome.cell.choices)
    return [key for key in keys if key != "methods"]


def _setting(cell: Cell, key: str) -> Any:
    """Also for a setting that only other cells have chosen."""
    return flattened(cell.config.as_dict())[key]
