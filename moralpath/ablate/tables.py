"""Turns a grid's results into the tables that a reader sees, and into CSV and JSON files."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from moralpath.ablate.running import Outcome
from moralpath.ablate.seeds import Group, Spread, by_method, grid_settings, group_over_seeds, varied_settings
from moralpath.measures.calibration import ANCHOR
from moralpath.methods.base import Figures
from moralpath.report import tables
from moralpath.report.formats import as_csv, as_latex, as_markdown
from moralpath.report.tables import ABSENT, Row, Subject, TextTable


def table_files(outcomes: Sequence[Outcome], formats: Collection[str]) -> dict[str, str]:
    """Returns each file's text by its name. `formats` may add `markdown` and `latex`."""
    files = {
        "ablation.json": json.dumps(list(map(_cell_record, outcomes)), indent=1),
        "ablation.csv": as_csv(list(_rows_by_cell(outcomes))),
        "ablation-seeds.csv": as_csv(list(_rows_over_seeds(outcomes))),
    }
    shown = text_tables(outcomes, intervals=True) if formats else []
    if "markdown" in formats:
        files["ablation.md"] = "\n".join(map(as_markdown, shown))
    if "latex" in formats:
        files["ablation.tex"] = "\n".join(map(as_latex, shown)).replace("±", r"$\pm$")
    return files


def _cell_record(outcome: Outcome) -> Row:
    cell = {"cell": outcome.number, "settings": outcome.cell.choices, "follows": outcome.follows}
    return cell | {"error": outcome.error, "results": outcome.results}


def _rows_by_cell(outcomes: Sequence[Outcome]) -> Iterator[Row]:
    settings = grid_settings(outcomes)
    for outcome in outcomes:
        for method, figures in by_method(outcome).items():
            for row in tables.tidy(figures):
                yield {"cell": outcome.number, "method": method} | settings[outcome.number] | row


def _rows_over_seeds(outcomes: Sequence[Outcome]) -> Iterator[Row]:
    for group in group_over_seeds(outcomes):
        labels: Row = {"cells": " ".join(map(str, sorted(group.cells))), "method": group.method}
        labels |= {key: group.settings.get(key) for key in group.cells[min(group.cells)] if key != "seed"}
        for (measurement, metric, alpha), spread in group.spreads().items():
            figure = {"measurement": measurement, "metric": metric, "alpha": alpha}
            yield labels | figure | {"mean": spread.mean, "sd": spread.sd, "seeds": spread.seeds}


def text_tables(outcomes: Sequence[Outcome], intervals: bool) -> list[TextTable]:
    """Returns an overview and the tables against α. Cells that differ only in their seed share a row."""
    groups = group_over_seeds(outcomes)
    if not groups:
        return []
    columns = varied_settings(grid_settings(outcomes).values())
    has_seeds = any(group.seeds_run > 1 for group in groups)
    labels = [_labels(group, columns, has_seeds) for group in groups]
    curves = list(map(Subject, labels, map(_curves, groups)))
    return [_overview(groups, labels), *tables.against_alpha(curves, intervals)]


def _labels(group: Group, columns: dict[str, str], has_seeds: bool) -> Row:
    """Returns the columns that name a group's row. A shared reference keeps those true of all its cells."""
    seeds = len(group.by_seed)
    shared = group.is_reference and len(group.cells) > seeds
    labels = {"cell": ABSENT if shared else ",".join(map(str, group.cells)), "method": group.method}
    labels |= {heading: group.settings.get(key, ABSENT) for key, heading in columns.items()}
    if has_seeds:
        labels["seeds"] = str(seeds) if seeds == group.seeds_run else f"{seeds} of {group.seeds_run}"
    return labels


def _overview(groups: Sequence[Group], labels: Sequence[Row]) -> TextTable:
    # Headlines are taken seed by seed, since the mean of the largest KL is not the largest mean KL.
    headlines = [list(map(tables.headline, group.by_seed.values())) for group in groups]
    columns = {heading: [str(row[heading]) for row in labels] for heading in labels[0]}
    for name, (heading, decimals) in tables.HEADLINES.items():
        spreads = [Spread([headline[name] for headline in by_seed]) for by_seed in headlines]
        if any(spread.seeds for spread in spreads):
            columns[heading] = [f"{spread:z.{decimals}f}" for spread in spreads]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable("Overview", list(columns), rows, len(labels[0]))


def _curves(group: Group) -> Figures:
    """Returns the figures against α, with a Spread for each number. A single run keeps its intervals."""
    if group.seeds_run == 1:
        return next(iter(group.by_seed.values()))
    figures: dict[str, Any] = {}
    for (measurement, metric, alpha), spread in group.spreads().items():
        if alpha is not None:
            measured = figures if measurement == ANCHOR.name else figures.setdefault(measurement, {})
            measured.setdefault("alphas", {})[alpha] = None  # A dict serves as an ordered set.
            measured.setdefault(metric, []).append(spread)
    return figures
