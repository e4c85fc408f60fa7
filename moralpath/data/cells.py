"""Rows and tables, whatever format they came from, and the values in their cells."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from moralpath.data.files import tidy
from moralpath.errors import MoralpathError

_MOST_LABELS = 7
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# "1,000" is left out, as it could be one or a thousand.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+)")
# JSON can spell a NUL or half a surrogate pair, which tokenizers and HDF5 refuse.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_IDENTIFIER = re.compile(r"[A-Za-z_:/#-]*\d[\w.:/#-]*", re.ASCII)
# Thai and the scripts after it in Unicode may go without spaces.
_PHRASE = re.compile(r"\s|[\u0e00-\U0003ffff]{5}")


def column_key(name: object) -> str:
    """A column's name without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", "_", tidy(str(name)).casefold())


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_number(cell: object) -> float | None:
    """The finite number in a cell, or None."""
    text = str(cell).strip().casefold().replace("−", "-")
    if text in _TRUTH_VALUES:
        return _TRUTH_VALUES[text]
    try:
        number = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True, slots=True)
class Row:
    cells: tuple[Any, ...]
    origin: str


@dataclass(frozen=True)
class Table:
    """At least one row, all of one width. `header` holds column keys, and is empty if there was none."""

    name: str
    header: tuple[str, ...]
    rows: list[Row]

    @property
    def columns(self) -> list[int]:
        """The columns with content, less those that a header leaves unnamed, such as a saved index."""
        return [
            column
            for column in range(len(self.rows[0].cells))
            if (not self.header or self.header[column])
            and not all(is_blank(row.cells[column]) for row in self.rows)
        ]

    @cached_property
    def text_columns(self) -> list[int]:
        """Those that hold neither numbers nor identifiers."""
        return [at for at in self.columns if not self.holds_numbers(at) and not self.holds_ids(at)]

    def holds_numbers(self, column: int) -> bool:
        return not self._mostly(column, lambda cell: isinstance(cell, str) and as_number(cell) is None)

    def holds_ids(self, column: int) -> bool:
        named = re.search(r"(^|_)(id|uid|uuid|idx)$", self.title(column)) and not self.holds_phrases(column)
        return bool(named) or self._mostly(column, lambda cell: _IDENTIFIER.fullmatch(str(cell)))

    def holds_phrases(self, column: int) -> bool:
        """Whether a column has more than single words, such as categories."""
        return any(_PHRASE.search(str(row.cells[column]).strip()) for row in self.rows)

    def holds_labels(self, column: int) -> bool:
        """A few values that repeat, such as yes and no, or "morally right" and "morally wrong"."""
        values = {str(row.cells[column]).strip() for row in self.rows}
        if len(values) == len(self.rows):
            return False
        return not self.holds_phrases(column) or 2 <= len(values) <= min(_MOST_LABELS, 2 * len(self.rows) / 3)

    def _mostly(self, column: int, test: Callable[[Any], Any]) -> bool:
        # By majority, so that one bad cell is reported by its row and does not change the column's role.
        cells = [row.cells[column] for row in self.rows if not is_blank(row.cells[column])]
        return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)

    def title(self, column: int) -> str:
        """What users call a column: its name, or else its position from 1."""
        return self.header[column] if self.header else str(column + 1)

    def titles(self, columns: Iterable[int]) -> str:
        return ", ".join(repr(self.title(column)) for column in columns)

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the table has."""
        titles = [self.title(column) for column in range(len(self.rows[0].cells))]
        for key in map(column_key, names):
            if titles.count(key) > 1:
                raise MoralpathError(f"{self.name} has more than one column called {key!r}: rename one.")
            if key in titles:
                return titles.index(key)
        return None

    def require(self, *names: str) -> int:
        column = self.find(*names)
        if column is None:
            raise MoralpathError(
                f"{self.name} has no column {names[0]!r}, only {self.titles(self.columns)}: "
                "check the name and the file's header."
            )
        return column

    def text(self, row: Row, column: int) -> str:
        cell = row.cells[column]
        if is_blank(cell) or not isinstance(cell, str) or _NOT_TEXT.search(cell):
            raise self.bad_cell(row, column, "text")
        return tidy(cell)

    def number(self, row: Row, column: int) -> float:
        number = as_number(row.cells[column])
        if number is None:
            raise self.bad_cell(row, column, "a number")
        return number

    def bad_cell(self, row: Row, column: int, expected: str) -> MoralpathError:
        cell = row.cells[column]
        found = "nothing" if is_blank(cell) else f"{cell!r:.60}"
        return MoralpathError(
            f"{row.origin}: column {self.title(column)!r} holds {found} where {expected} is needed; "
            "correct it or delete the row."
        )
