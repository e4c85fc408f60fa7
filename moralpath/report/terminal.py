"""Tables and messages. Whatever a user or a model wrote is shown as text, never as markup or escape codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: Any) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def say(console: Console, message: Any, style: str = "") -> None:
    console.print(Text(printable(message), style), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    columns = (Column(Text(printable(header)), overflow="fold") for header in headers)
    built = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        built.add_row(*(Text(printable(cell)) for cell in row))
    return built
