"""Prints tables and messages. What a user or a model wrote is never read as markup or escape codes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from moralpath.report.tables import TextTable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_CELL = 30


def printable(value: Any) -> str:
    """Returns a value as text, with its control characters escaped."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_text(console: Console, message: Any, style: str = "") -> None:
    """Prints a message, and leaves the wrapping to the terminal."""
    console.print(Text(printable(message), style), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Returns a rich table of plain text."""
    columns = (Column(Text(printable(header)), overflow="fold") for header in headers)
    result = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result


def print_table(console: Console, sheet: TextTable) -> None:
    """Prints a table, in parts if it is too wide, so that no number is broken across lines."""
    print_text(console, sheet.title, "bold")
    widths = []
    for heading, *cells in zip(sheet.headings, *sheet.rows, strict=True):
        texts = [*heading.split(), *cells]  # A heading wraps between its words.
        widths.append(min(max(cell_len(printable(text)) for text in texts), _WIDEST_CELL))
    for indices in _parts([width + 2 for width in widths], sheet.labels, console.width):
        part = table([sheet.headings[i] for i in indices], ([row[i] for i in indices] for row in sheet.rows))
        for column, index in zip(part.columns, indices, strict=True):
            column.width = widths[index]
            column.justify = "left" if index < sheet.labels else "right"
        console.print(part)


def print_parts(console: Console, parts: Iterable[TextTable | str]) -> None:
    """Prints tables and sentences in turn."""
    for part in parts:
        if isinstance(part, TextTable):
            print_table(console, part)
        else:
            print_text(console, part)


def _parts(widths: list[int], labels: int, room: int) -> Iterator[list[int]]:
    """Yields columns that fit together. Each part repeats the labels, or two if all would crowd it."""
    repeated = labels if sum(widths[:labels]) <= 0.6 * room else min(labels, 2)
    part = list(range(repeated))
    for index in range(repeated, len(widths)):
        if len(part) > repeated and sum(widths[i] for i in part) + widths[index] > room:
            yield part
            part = list(range(repeated))
        part.append(index)
    yield part
