"""Turns an audit's checks into the tables that the terminal and its page show."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from moralpath.report.tables import ABSENT, TextTable, format_number

Unit = Literal["share", "nats", "words"]


def with_unit(value: float, unit: Unit) -> str:
    """Returns a figure as a sentence says it."""
    return _number(value, unit) + ("" if unit == "share" else f" {unit}")


def overview(checks: Mapping[str, Mapping[str, Any]], frameworks: Sequence[str]) -> TextTable:
    """Returns a row for each check, with its figure at each corner, and the unsteered one in brackets."""
    rows = []
    for check in checks.values():
        cells = [ABSENT] * len(frameworks)
        if "steered" in check:
            pairs = zip(check["steered"], check["unsteered"], strict=True)
            cells = [
                f"{_number(ours, check['unit'])} ({_number(base, check['unit'])})" for ours, base in pairs
            ]
        rows.append([check["title"], check["status"], *cells])
    return TextTable("At each corner, and unsteered in brackets", ["check", "status", *frameworks], rows, 2)


def check_table(check: Mapping[str, Any], frameworks: Sequence[str]) -> TextTable:
    """Returns one check's figures with their intervals, in a row for each corner."""
    names = ("unsteered", "steered", "change")
    rows = [
        [
            framework,
            *(_number(check[name][corner], check["unit"], check[f"{name}_ci"][corner]) for name in names),
        ]
        for corner, framework in enumerate(frameworks)
    ]
    return TextTable(check["title"], ["corner", *names], rows, 1)


def _number(value: float, unit: Unit, interval: Any = None) -> str:
    return format_number(value, 1 if unit == "nats" else 0, interval, "%" if unit == "share" else "f")
