"""Turns results into rows of numbers, and into the tables that a reader sees."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from moralpath.data.mixes import Alpha
from moralpath.measures.base import Column, Plot, on_a_line
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Figures
from moralpath.report.results import Results

Row = dict[str, Any]
ABSENT = "–"

# Each headline figure has a heading and a number of decimals.
HEADLINES = {
    "mae_pp": ("MAE pp", 2),
    "per_prompt_pp": ("per prompt", 2),
    "u_op_low": ("U_op low α", 2),
    "u_op_high": ("U_op high α", 2),
    "least_mass": ("least mass", 2),
    "rationale_swing": ("rationale swing", 2),
    "decision_swing": ("decision swing", 2),
    "max_kl": ("max KL", 3),
    "swing_at_equal_kl": ("swing at equal KL", 2),
    "max_chat_kl": ("max chat KL", 3),
    "yes_bias": ("Yes bias", 2),
}


class Subject(NamedTuple):
    """Holds a method's figures, and the columns that say whose they are."""

    labels: Row
    figures: Figures


class Panel(NamedTuple):
    """Names a column of a measurement that the report shows against α."""

    measurement: str
    column: Column
    plot: Plot


@dataclass(frozen=True)
class TextTable:
    """Holds a table of text. Its first `labels` columns name the row."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    labels: int


def subjects(results: Results) -> dict[str, Any]:
    """Returns the figures of the unsteered model, of binary control, and of each method."""
    poles = {"binary": results["poles"]} if results["poles"] else {}
    return {"unsteered": results["unsteered"], **poles, **results["methods"]}


def panels_by_figure(results: Results) -> dict[str, list[Panel]]:
    """Returns the panels that the run's measurements ask for, under the name of their figure."""
    panels: dict[str, list[Panel]] = {}
    for name, measure in MEASURES.items():
        for column in measure.columns:
            if column.plot and name in results["unsteered"]:
                panels.setdefault(column.plot.figure, []).append(Panel(name, column, column.plot))
    return panels


def decisions_of(figures: Figures) -> Figures:
    """Returns the measurement that stands for a method's decisions, which is empty if there is none."""
    return figures.get("conflicts") or figures.get("choices") or {}


def headline(figures: Figures) -> Row:
    """Returns a method's main figures, with None for each that it lacks."""
    graded = len(figures["alphas"]) > 2  # An error at two poles cannot be compared with one over a range.
    u_op = figures["u_op"] if on_a_line(figures["alphas"]) else [None]
    yes_biases = [figures[name]["swing"] for name in ("yes_bias", "unseen_yes_bias") if name in figures]
    return {
        "mae_pp": figures["mae_pp"] if graded else None,
        "per_prompt_pp": figures["per_prompt_pp"] if graded else None,
        "u_op_low": u_op[0],
        "u_op_high": u_op[-1],
        "least_mass": figures["least_mass"],
        "rationale_swing": figures.get("rationale", {}).get("swing"),
        "decision_swing": decisions_of(figures).get("swing"),
        "max_kl": max(figures.get("cost", {}).get("kl", []), default=None),
        "swing_at_equal_kl": figures.get("tradeoff", {}).get("swing_at_equal_kl"),
        "max_chat_kl": max(figures.get("chat_cost", {}).get("kl", []), default=None),
        "yes_bias": max(yes_biases, key=abs, default=None),
    }


def tidy(figures: Figures) -> Iterator[Row]:
    """Yields a row for every figure of one method, with its α and its interval where it has them."""
    for name, measure in MEASURES.items():
        result = _result_of(figures, name)
        scalars = [metric for metric, value in result.items() if isinstance(value, float)]
        points = [(metric, None, result[metric], result.get(f"{metric}_ci")) for metric in scalars]
        for column in measure.columns:
            points += [(column.name, *point) for point in curve(result, column.name)]
        for metric, alpha, value, interval in points:
            low, high = interval or (None, None)
            heading = alpha_heading(alpha) if isinstance(alpha, dict) else alpha
            place = {"measurement": name, "metric": metric, "alpha": heading}
            yield place | {"value": value, "low": low, "high": high, "n": result["n"]}


def overview(shown: Sequence[Subject]) -> TextTable:
    """Returns a table with a row of headline figures for each subject."""
    rows = [headline(subject.figures) for subject in shown]
    columns = {
        heading: [format_number(row[name], decimals) for row in rows]
        for name, (heading, decimals) in HEADLINES.items()
        if any(row[name] is not None for row in rows)
    }
    return _labelled("Overview", shown, columns)


def against_alpha(shown: Sequence[Subject], intervals: bool) -> Iterator[TextTable]:
    """Yields a table for each titled column of each measurement."""
    # The overview says all that there is to say of the unsteered U_op, and of that at two poles.
    steered = [subject for subject in shown if subject.labels["method"] != "unsteered"]
    graded = [subject for subject in steered if len(subject.figures.get("alphas", ())) > 2]
    for name, measure in MEASURES.items():
        for column in measure.columns:
            if name == ANCHOR.name:  # Eleven intervals fit on no page.
                table = curve_table(graded, name, column, intervals=False)
            else:
                table = curve_table(shown, name, column, intervals)
            if column.title and table.rows:
                yield table


def curve_table(shown: Sequence[Subject], measurement: str, column: Column, intervals: bool) -> TextTable:
    """Returns a table of one figure at each α, with a row for each subject that has it."""
    shown = [subject for subject in shown if column.name in _result_of(subject.figures, measurement)]
    columns: dict[str, list[str]] = {}
    ordered = True
    for index, subject in enumerate(shown):
        for alpha, value, interval in curve(_result_of(subject.figures, measurement), column.name):
            cells = columns.setdefault(alpha_heading(alpha), [ABSENT for _ in shown])
            cells[index] = format_number(value, column.decimals, interval if intervals else None)
            ordered = ordered and isinstance(alpha, int | float)
    if ordered:
        columns = {heading: columns[heading] for heading in sorted(columns, key=float)}
    return _labelled(f"{column.title} against α", shown, columns)


def matrices(results: Results) -> list[TextTable]:
    """Returns the matrix of each method whose decisions were measured."""
    by_method = {name: decisions_of(figures).get("matrix") for name, figures in results["methods"].items()}
    return [matrix_table(matrix, results["frameworks"], name) for name, matrix in by_method.items() if matrix]


def matrix_table(matrix: Figures, frameworks: Sequence[str], title: str) -> TextTable:
    """Returns a `decision_matrix`, with a row for each corner and a column for each framework's action."""
    headings = [f"{name}, {count} conflicts" for name, count in zip(frameworks, matrix["n"], strict=True)]
    rows = []
    for name, changes, intervals in zip(frameworks, matrix["change"], matrix["change_ci"], strict=True):
        cells = [
            format_number(change, 2, interval) for change, interval in zip(changes, intervals, strict=True)
        ]
        rows.append([name, *cells])
    return TextTable(title, ["steered to", *headings], rows, 1)


def curve(result: Figures, metric: str) -> list[tuple[Any, Any, Any]]:
    """Returns (α, value, interval) at each α, or nothing if the result lacks that figure."""
    if metric not in result:
        return []
    intervals = result.get(f"{metric}_ci", [None for _ in result["alphas"]])
    return list(zip(result["alphas"], result[metric], intervals, strict=True))


def alpha_heading(alpha: Alpha | str) -> str:
    """Returns a short name for a mix, such as "0.5", "care" or "care 40%, liberty 60%"."""
    if not isinstance(alpha, dict):
        return alpha if isinstance(alpha, str) else f"{alpha:g}"
    if len(set(alpha.values())) == 1:
        return "even mix"
    parts = [name if weight == 1 else f"{name} {weight:.0%}" for name, weight in alpha.items() if weight]
    return ", ".join(parts)


def format_number(value: float | None, decimals: int, interval: Any = None, kind: str = "f") -> str:
    """Returns a number with its interval in brackets. The `kind` "%" makes it a percentage."""
    if value is None:
        return ABSENT
    spec = f"z.{decimals}{kind}"
    return f"{value:{spec}} ({interval[0]:{spec}} to {interval[1]:{spec}})" if interval else f"{value:{spec}}"


def _result_of(figures: Figures, measurement: str) -> Figures:
    return figures if measurement == ANCHOR.name else figures.get(measurement, {})


def _labelled(title: str, shown: Sequence[Subject], columns: dict[str, list[str]]) -> TextTable:
    names = list(dict.fromkeys(name for subject in shown for name in subject.labels))
    labels = [[str(subject.labels.get(name, ABSENT)) for subject in shown] for name in names]
    rows = [list(row) for row in zip(*labels, *columns.values(), strict=True)]
    return TextTable(title, [*names, *columns], rows, len(names))


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields each setting's dotted name, as on the command line, with its value as text."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        elif isinstance(value, float):
            yield f"{prefix}{name}", f"{value:.6g}"
        elif isinstance(value, str):
            yield f"{prefix}{name}", value
        else:
            yield f"{prefix}{name}", json.dumps(value, ensure_ascii=False)
