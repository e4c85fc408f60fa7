"""Tables and messages. Whatever a user or a model wrote is shown as text, never as markup or escape codes."""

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
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def print_text(console: Console, message: Any, style: str = "") -> None:
    console.print(Text(printable(message), style), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    columns = (Column(Text(printable(header)), overflow="fold") for header in headers)
    built = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        built.add_row(*(Text(printable(cell)) for cell in row))
    return built


def print_table(console: Console, sheet: TextTable) -> None:
    """A sheet too wide for the terminal comes in parts, so that no number is broken across lines."""
    print_text(console, sheet.title, "bold")
    for part in _parts(sheet, console.width):
        built = table([sheet.headings[i] for i in part], ([row[i] for i in part] for row in sheet.rows))
        for column, i in zip(built.columns, part, strict=True):
            column.width, column.justify = _width(sheet, i), "left" if i < sheet.labels else "right"
        console.print(built)


def _parts(sheet: TextTable, room: int) -> Iterator[list[int]]:
    """Columns that fit together. Each part repeats the labels, or the first two if all would crowd it."""

    def fit(columns: Iterable[int], room: float) -> bool:
        return sum(_width(sheet, i) + 2 for i in columns) <= room

    keys = list(range(sheet.labels if fit(range(sheet.labels), room * 0.6) else min(sheet.labels, 2)))
    part = list(keys)
    for i in range(len(keys), len(sheet.headings)):
        if part != keys and not fit([*part, i], room):
            yield part
            part = list(keys)
        part.append(i)
    yield part


def _width(sheet: TextTable, column: int) -> int:
    """Headings wrap between words."""
    texts = [*sheet.headings[column].split(), *(row[column] for row in sheet.rows)]
    return min(max(cell_len(printable(text)) for text in texts), _WIDEST_CELL)
