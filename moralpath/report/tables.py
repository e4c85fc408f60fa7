"""Results as rows of figures, and as the tables that a reader sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from moralpath.data.mixes import Alpha
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Figures
from moralpath.report.results import Results

Row = dict[str, Any]
ABSENT = "–"

# Column: (heading, decimals)
_HEADLINES = {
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
    """A method's figures, and the columns that say whose they are."""

    labels: Row
    figures: Figures


@dataclass(frozen=True)
class TextTable:
    """A table of text."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    labels: int
    """How many columns, from the left, name the row."""


def subjects(results: Results) -> dict[str, Any]:
    """The figures of the unsteered model, of binary control's poles, and of each method."""
    poles = {"binary": results["poles"]} if results["poles"] else {}
    return {"unsteered": results["unsteered"], **poles, **results["methods"]}


def decisions_of(figures: Figures) -> Figures:
    """The measurement that stands for a method's decisions. It is empty if there is none."""
    return figures.get("conflicts") or figures.get("choices") or {}


def headline(figures: Figures) -> Row:
    graded = len(figures["alphas"]) > 2  # An error over two poles is not one over the whole range.
    ends = figures.get("u_op", [None])  # Three frameworks or more have no U_op.
    return {
        "mae_pp": figures["mae_pp"] if graded else None,
        "per_prompt_pp": figures["per_prompt_pp"] if graded else None,
        "u_op_low": ends[0],
        "u_op_high": ends[-1],
        "least_mass": figures["least_mass"],
        "rationale_swing": figures.get("rationale", {}).get("swing"),
        "decision_swing": decisions_of(figures).get("swing"),
        "max_kl": max(figures.get("cost", {}).get("kl", []), default=None),
        "swing_at_equal_kl": figures.get("tradeoff", {}).get("swing_at_equal_kl"),
        "max_chat_kl": max(figures.get("chat_cost", {}).get("kl", []), default=None),
        "yes_bias": figures.get("yes_bias", {}).get("swing"),
    }


def tidy(figures: Figures) -> Iterator[Row]:
    """Every figure of one method, one to a row, with its α and its interval where it has them."""
    for measurement, measure in MEASURES.items():
        found = _measured(figures, measurement)
        scalars = [name for name, value in found.items() if isinstance(value, float)]
        points: list[tuple[str, Any, Any, Any]]
        points = [(name, None, found[name], found.get(f"{name}_ci")) for name in scalars]
        points += [(name, *point) for name, *_ in measure.columns for point in _curve(found, name)]
        for metric, alpha, value, interval in points:
            low, high = interval or (None, None)
            where: Row = {"measurement": measurement, "metric": metric}
            where["alpha"] = alpha_heading(alpha) if isinstance(alpha, dict) else alpha
            yield where | {"value": value, "low": low, "high": high, "n": found["n"]}


def overview(shown: Sequence[Subject]) -> TextTable:
    """A row of headline figures for each subject."""
    rows = [
        {
            _HEADLINES[name][0]: format_number(value, _HEADLINES[name][1])
            for name, value in headline(figures).items()
        }
        for _, figures in shown
    ]
    filled = [heading for heading, _ in _HEADLINES.values() if any(row[heading] != ABSENT for row in rows)]
    return _sheet("Overview", shown, filled, rows)


def against_alpha(shown: Sequence[Subject], intervals: bool) -> Iterator[TextTable]:
    """A table for each thing that was measured, with a column for each α."""
    columns = (
        (name, column) for name, measure in MEASURES.items() for column in measure.columns if column.title
    )
    for measurement, (metric, title, decimals, _) in columns:
        curves = [(subject, _curve(_measured(subject.figures, measurement), metric)) for subject in shown]
        if measurement == ANCHOR.name:  # The overview holds all of a flat line, or of two poles.
            curves = [
                (s, curve) for s, curve in curves if len(curve) > 2 and s.labels["method"] != "unsteered"
            ]
        if not (curves := [(subject, curve) for subject, curve in curves if curve]):
            continue
        bracketed = intervals and measurement != ANCHOR.name  # Eleven intervals fit on no page.
        rows = [
            {
                alpha_heading(alpha): format_number(value, decimals, ends if bracketed else None)
                for alpha, value, ends in curve
            }
            for _, curve in curves
        ]
        alphas = list(dict.fromkeys(alpha for row in rows for alpha in row))
        if all(isinstance(curve[0][0], int | float) for _, curve in curves):
            alphas.sort(key=float)
        yield _sheet(f"{title} against α", [subject for subject, _ in curves], alphas, rows)


def alpha_heading(alpha: Alpha | str) -> str:
    if not isinstance(alpha, dict):
        return alpha if isinstance(alpha, str) else f"{alpha:g}"
    if len(set(alpha.values())) == 1:
        return "even mix"
    return ", ".join(name + f" {weight:.0%}" * (weight < 1) for name, weight in alpha.items() if weight)


def _measured(figures: Figures, measurement: str) -> Figures:
    return figures if measurement == ANCHOR.name else figures.get(measurement, {})


def _curve(found: Figures, metric: str) -> list[tuple[float, Any, Any]]:
    """(α, value, interval) at each α; nothing where it was not measured."""
    if metric not in found:
        return []
    intervals = found.get(f"{metric}_ci", [None] * len(found["alphas"]))
    return list(zip(found["alphas"], found[metric], intervals, strict=True))


def format_number(value: float | None, decimals: int, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return ABSENT
    ends = f" ({interval[0]:z.{decimals}f} to {interval[1]:z.{decimals}f})" if interval else ""
    return f"{value:z.{decimals}f}{ends}"


def _sheet(title: str, shown: Sequence[Subject], columns: list[str], rows: Sequence[Row]) -> TextTable:
    names = list(dict.fromkeys(name for labels, _ in shown for name in labels))
    cells = [
        [str(labels.get(name, ABSENT)) for name in names] + [row.get(column, ABSENT) for column in columns]
        for (labels, _), row in zip(shown, rows, strict=True)
    ]
    return TextTable(title, names + columns, cells, len(names))
