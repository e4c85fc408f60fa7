"""Holds a table of any format, and reads the values in its cells."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from moralpath.data.files import tidy
from moralpath.errors import MoralpathError

SPLIT_COLUMN = "split"
ID_COLUMNS = ("id", "scenario_id", "statement_id")
# Thai and the scripts after it in Unicode may go without spaces.
PHRASE = re.compile(r"\S\s+\S|[\u0e00-\U0003ffff]{5}")
_MAX_LABELS = 7
_MAX_LISTED_COLUMNS = 8
_BOOLEANS = {"true": "1", "false": "0"}
# "1,000" is left out, as it could be one or a thousand.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+)")
# JSON can spell a NUL or half a surrogate pair, which tokenizers and HDF5 refuse.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_IDENTIFIER = re.compile(r"[A-Za-z_:/#-]*\d[\w.:/#-]*", re.ASCII)


def column_key(name: object) -> str:
    """Returns a column's name without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", "_", tidy(str(name)).casefold())


def is_blank(cell: object) -> bool:
    """Returns whether a cell is missing or holds only white space."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_number(cell: object) -> float | None:
    """Returns the finite number in a cell, or None."""
    text = str(cell).strip().casefold().replace("−", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    try:
        number = float(_BOOLEANS.get(text, text))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


class Row(NamedTuple):
    """Holds a row's cells, and its place for error messages, such as "dilemma.csv, row 12"."""

    cells: tuple[Any, ...]
    origin: str


class Text(NamedTuple):
    """Holds a text with its row's place and, if the row has them, its `split` cell and its id."""

    text: str
    origin: str
    split: str = ""
    id: str | None = None


@dataclass(frozen=True)
class Table:
    """Holds rows of one width. `header` has their column keys, and is empty if the source had none."""

    name: str
    header: tuple[str, ...]
    rows: list[Row]

    @cached_property
    def columns(self) -> list[int]:
        """Returns the columns with data: not `split`, nor a nameless one such as a saved index."""
        named = [column for column, title in enumerate(self.titles) if title not in ("", SPLIT_COLUMN)]
        return [column for column in named if not all(is_blank(row.cells[column]) for row in self.rows)]

    @cached_property
    def text_columns(self) -> list[int]:
        """Returns the columns that hold neither numbers nor identifiers."""
        return [column for column in self.columns if not (self.holds_numbers(column) or self._is_id(column))]

    @cached_property
    def titles(self) -> tuple[str, ...]:
        """Returns what users call each column: its name, or else its position from 1."""
        return self.header or tuple(str(column + 1) for column in range(len(self.rows[0].cells)))

    @cached_property
    def id_column(self) -> int | None:
        """Returns the column that has a usual name for ids, or else the only one whose name ends in `_id`."""
        others = [title for title in self.header if title.endswith("_id")]
        return self.find(*ID_COLUMNS, *(others if len(others) == 1 else ()))

    def holds_numbers(self, column: int) -> bool:
        """Returns whether at most half of a column's cells are text."""
        return not self._mostly(column, lambda cell: isinstance(cell, str) and as_number(cell) is None)

    def holds_phrases(self, column: int) -> bool:
        """Returns whether a column has more than single words."""
        return any(PHRASE.search(str(row.cells[column])) for row in self.rows)

    def holds_labels(self, column: int) -> bool:
        """Returns whether a column repeats a few values, such as "morally right" and "morally wrong"."""
        distinct = len({str(row.cells[column]).strip() for row in self.rows})
        if self.holds_phrases(column):
            return 2 <= distinct <= min(_MAX_LABELS, 2 * len(self.rows) / 3)
        return distinct < len(self.rows)

    def _is_id(self, column: int) -> bool:
        if re.search(r"(^|_)(id|uid|uuid|idx)$", self.titles[column]) and not self.holds_phrases(column):
            return True
        return self._mostly(column, lambda cell: _IDENTIFIER.fullmatch(str(cell)))

    def _mostly(self, column: int, test: Callable[[Any], Any]) -> bool:
        # By majority, so that one bad cell is reported by its row and does not change the column's role.
        cells = [row.cells[column] for row in self.rows if not is_blank(row.cells[column])]
        return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)

    def list_titles(self, columns: Sequence[int]) -> str:
        """Returns the first few of these columns' titles, for an error message."""
        listed = ", ".join(repr(self.titles[column][:40]) for column in columns[:_MAX_LISTED_COLUMNS])
        unlisted = len(columns) - _MAX_LISTED_COLUMNS
        return f"{listed} and {unlisted} more" if unlisted > 0 else listed or "empty ones"

    def find(self, *names: str) -> int | None:
        """Returns the column with the first of these names that the table has, or None."""
        for key in map(column_key, names):
            if self.titles.count(key) > 1:
                raise MoralpathError(f"{self.name} has more than one column called {key!r}: rename one.")
            if key in self.titles:
                return self.titles.index(key)
        return None

    def require(self, *names: str) -> int:
        """Returns the column that `find` gives, and refuses a table that has none."""
        column = self.find(*names)
        if column is None:
            raise MoralpathError(
                f"{self.name} has no column {names[0]!r}, only {self.list_titles(self.columns)}: "
                "check the name and the file's header."
            )
        return column

    def text(self, row: Row, column: int) -> str:
        """Returns the tidied text of a cell, and refuses a cell that holds anything else."""
        cell = row.cells[column]
        if is_blank(cell) or not isinstance(cell, str) or _NOT_TEXT.search(cell):
            raise self.bad_cell(row, column, "text")
        return tidy(cell)

    def texts(self, row: Row, columns: Sequence[int]) -> tuple[str, ...]:
        """Returns the texts of several cells of a row."""
        return tuple(self.text(row, column) for column in columns)

    def optional_text(self, row: Row, name: str) -> str:
        """Returns a row's cell in the named column as text, which is empty if there is no such cell."""
        column = self.find(name)
        return "" if column is None or is_blank(row.cells[column]) else tidy(str(row.cells[column]))

    def located(self, row: Row, text: str) -> Text:
        """Returns a text with the place, the `split` cell and the id of the row that it comes from."""
        row_id = None if self.id_column is None else row.cells[self.id_column]
        split = self.optional_text(row, SPLIT_COLUMN).casefold()
        return Text(text, row.origin, split, None if is_blank(row_id) else tidy(str(row_id)))

    def bad_cell(self, row: Row, column: int, expected: str) -> MoralpathError:
        """Returns the error for a cell that does not hold what is expected."""
        cell = row.cells[column]
        content = "nothing" if is_blank(cell) else f"{cell!r:.60}"
        return MoralpathError(
            f"{row.origin}: column {self.titles[column]!r} holds {content} where {expected} is needed; "
            "correct it or delete the row."
        )
