"""The outcomes of a grid as files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from moralpath.ablate.running import Outcome
from moralpath.ablate.series import chosen, gather, settings_of
from moralpath.ablate.sheets import sheets
from moralpath.ablate.spread import spreads
from moralpath.report import formats, tables
from moralpath.report.tables import Row, TextTable
from stores.files import write_file


def _as_latex(sheet: TextTable) -> str:
    return formats.as_latex(sheet).replace("±", r"$\pm$")


FORMATS = {"markdown": ("md", formats.as_markdown), "latex": ("tex", _as_latex)}


def table_files(wanted: Sequence[str]) -> list[str]:
    return [
        "ablation.json",
        "ablation.csv",
        "ablation-seeds.csv",
        *(f"ablation.{FORMATS[name][0]}" for name in wanted),
    ]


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
    write_file(out / "ablation.csv", formats.as_csv(list(_rows_by_cell(outcomes))))
    write_file(out / "ablation-seeds.csv", formats.as_csv(list(_rows_over_seeds(outcomes))))
    for suffix, render in (FORMATS[name] for name in wanted):
        write_file(out / f"ablation.{suffix}", "\n".join(map(render, sheets(outcomes, intervals=True))))


def _rows_by_cell(outcomes: Sequence[Outcome]) -> Iterator[Row]:
    keys = chosen(outcomes)
    for outcome in outcomes:
        settings = settings_of(outcome)
        for method, figures in tables.subjects(outcome.results).items() if outcome.results else ():
            labels = {"cell": outcome.number, "method": method} | {key: settings[key] for key in keys}
            yield from (labels | row for row in tables.tidy(figures))


def _rows_over_seeds(outcomes: Sequence[Outcome]) -> Iterator[Row]:
    keys = [key for key in chosen(outcomes) if key != "seed"]
    for series in gather(outcomes):
        labels = {"cells": " ".join(map(str, sorted(series.cells))), "method": series.method}
        labels |= series.settings(keys, None)
        for place, found in spreads(series).items():
            yield labels | place._asdict() | {"mean": found.mean, "sd": found.sd, "seeds": found.seeds}
