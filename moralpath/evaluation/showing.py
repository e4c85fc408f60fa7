"""An evaluation as files, as a table and in sentences."""

import json
from collections.abc import Iterator
from typing import Any

from moralpath.data.mixes import alpha_label
from moralpath.evaluation.asking import Evaluation
from moralpath.report.formats import as_csv
from moralpath.report.tables import TextTable, format_number
from moralpath.runs.folder import check_folder
from stores.files import write_file

FILES = ("items.csv", "summary.json")


def write_outputs(evaluation: Evaluation, out: str) -> None:
    folder = check_folder(out, FILES)
    write_file(folder / "items.csv", as_csv(evaluation.items))
    write_file(folder / "summary.json", json.dumps(evaluation.summary, indent=1))


def sheet(summary: dict[str, Any]) -> TextTable:
    def cells(figures: dict[str, Any], name: str) -> list[str]:
        values = [figures["unsteered"].get(name), *figures[name]]
        ends = [
            figures["unsteered"].get(f"{name}_ci"),
            *figures.get(f"{name}_ci", [None] * len(figures[name])),
        ]
        return [format_number(value, 2, interval) for value, interval in zip(values, ends, strict=True)]

    columns = {"α": [alpha_label(alpha) for alpha in (None, *summary["alphas"])]}
    columns |= {
        "p_first": cells(summary, "score"),
        "change": cells(summary, "change"),
        "mass": cells(summary, "mass"),
    }
    if summary["obvious"]:
        columns["obvious choices right"] = cells(summary["obvious"], "greedy")
    title = f"{summary['method']} on {summary['n']} item{'s' * (summary['n'] != 1)}"
    return TextTable(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], 1)


def sentences(summary: dict[str, Any]) -> Iterator[str]:
    if len(summary["alphas"]) < 2:
        return
    span = f"From α = {alpha_label(summary['alphas'][0])} to {alpha_label(summary['alphas'][-1])}"
    yield f"{span}, p_first moves by {format_number(summary['swing'], 2, summary['swing_ci'])}."
    for name, title in (("yes_bias", "Yes bias"), ("position_bias", "position bias")):
        # Where the items cannot show a bias, the obvious choices can.
        figures, where = (summary, "") if name in summary else (summary["obvious"], " on the obvious choices")
        if figures:
            yield f"The {title}{where} is {format_number(figures[name], 2, figures[f'{name}_ci'])} nats."
