"""CSV and its relatives: finding the separator and the header, and refusing broken rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from moralpath.data.cells import Row, Table, as_number, column_key
from moralpath.errors import MoralpathError

_SEPARATORS = "\t;,|"
# Text files hold no NUL, so splitting at it keeps every line whole.
_NO_SEPARATOR = "\0"
_MAX_TITLE_ROWS = 10
_SAMPLE_ROWS = 50
_EXCEL_HINT = re.compile(r"\Asep=.$", re.MULTILINE)
_RULE = re.compile(r"[:-]{3,}")
_NAME = re.compile(r"[\w#/():-]+([ .][\w#/():-]+){0,2}")


def parse_delimited(text: str, name: str, known: Collection[str]) -> Table:
    """The table in `text`. A row that has one of the `known` column keys is its header."""
    text = _EXCEL_HINT.sub("", text)
    return with_header(_split_rows(text, _find_separator(text, known), name), name, known)


def with_header(rows: list[Row], name: str, known: Collection[str]) -> Table:
    """The table in rows of text, less any title above its header."""
    if not rows:
        return Table(name, (), [])
    start = _known_header([row.cells for row in rows], known)
    if start is None:
        start = _unknown_header(rows)
    if start is None:
        return Table(name, (), _rectangular(rows, _commonest(_filled_width(row.cells) for row in rows)))
    names = rows[start].cells
    header = tuple(map(column_key, names[: _filled_width(names)]))
    # Files joined end to end repeat their header, and Markdown puts a rule under it.
    body = [
        row for row in rows[start + 1 :] if row.cells != names and not _RULE.fullmatch("".join(row.cells))
    ]
    return Table(name, header, _rectangular(body, len(header)))


def is_delimited(text: str, known: Collection[str]) -> bool:
    """Whether a plain text file is really a table, as Excel's "Unicode Text" is."""
    separator = _find_separator(text, known)
    sample = _sample(text, separator)
    start = _known_header(sample, known)
    if start is None:
        return separator == "\t" and sum(map(bool, sample[0])) > 1
    return _all_names(sample[start]) and (separator != _NO_SEPARATOR or start == 0)


def _sample(text: str, separator: str) -> list[list[str]]:
    records = csv.reader(
        io.StringIO(text[: csv.field_size_limit()]), delimiter=separator, skipinitialspace=True
    )
    return list(islice((cells for cells in records if "".join(cells).strip()), _SAMPLE_ROWS))


def _find_separator(text: str, known: Collection[str]) -> str:
    """The separator that reveals a known header, or else the one that splits rows most evenly."""
    samples = {separator: _sample(text, separator) for separator in _SEPARATORS}
    header_widths = {
        separator: len(sample[start])
        for separator, sample in samples.items()
        if (start := _known_header(sample, known)) is not None
    }
    if header_widths:
        widest = max(header_widths, key=header_widths.__getitem__)
        return widest if header_widths[widest] > 1 else _NO_SEPARATOR
    evenness = {separator: _evenness(sample) for separator, sample in samples.items()}
    evenest = max(evenness, key=evenness.__getitem__)
    return evenest if evenness[evenest] >= 0.5 else _NO_SEPARATOR


def _evenness(sample: list[list[str]]) -> float:
    """The largest share of rows that split into the same number of cells, two or more."""
    widths = Counter(len(cells) for cells in sample if len(cells) > 1)
    return max(widths.values()) / len(sample) if widths else 0.0


def _split_rows(text: str, separator: str, name: str) -> list[Row]:
    """The rows with content, numbered as a spreadsheet shows them."""
    # Strict parsing catches unclosed quotes, but would also refuse spaces after a closing one.
    edge = re.escape(separator)
    text = re.sub(rf'((?:^|{edge}) *+"(?:[^"]++|"")*+") *+(?={edge}|$)', r"\1", text, flags=re.MULTILINE)
    records = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], 0
    try:
        for number, cells in enumerate(records, 1):
            rows.append(Row(tuple(cell.strip() for cell in cells), f"{name}, row {number}"))
    except csv.Error as error:
        raise MoralpathError(
            f"{name}, row {number + 1}: a quote is unclosed or misplaced, or a cell is too long ({error}); "
            'put the whole cell in quotes and write "" for a quote inside it.'
        ) from error
    return [row for row in rows if any(row.cells)]


def _known_header(records: Sequence[Sequence[str]], known: Collection[str]) -> int | None:
    ranks = {}
    widest_above = 0
    for index, cells in enumerate(records[: _MAX_TITLE_ROWS + 1]):
        matches, width = sum(column_key(cell) in known for cell in cells), _filled_width(cells)
        # A data row may hold a known name too, such as the category "dilemma".
        if matches and (_all_names(cells) or width > widest_above):
            ranks[index] = (matches, width)
        widest_above = max(widest_above, width)
    # So may a title, which is why the best match wins and not the first.
    return max(ranks, key=ranks.__getitem__, default=None)


def _unknown_header(rows: list[Row]) -> int | None:
    """The first full row, if it holds short names and stands above longer texts."""
    width = _commonest(_filled_width(row.cells) for row in rows)
    start = next(index for index, row in enumerate(rows) if _filled_width(row.cells) >= width)
    first = rows[start]
    below = [cell for row in rows[start + 1 : start + _SAMPLE_ROWS] for cell in row.cells if cell]
    if start > _MAX_TITLE_ROWS or not _all_names(first.cells):
        return None
    if any(cell and " " not in cell for cell in first.cells):
        return None if all(_NAME.fullmatch(cell) and " " not in cell for cell in below) else start
    if not all(map(_NAME.fullmatch, below)):
        raise MoralpathError(
            f"{first.origin}: {first.cells[0]!r} could be a title, a header or data; "
            "put a header of one-word column names, such as 'text', right above the data."
        )
    return None


def _all_names(cells: Sequence[str]) -> bool:
    return all(_NAME.fullmatch(cell.strip()) and as_number(cell) is None for cell in cells if cell)


def _rectangular(rows: list[Row], width: int) -> list[Row]:
    # Spreadsheets pad all rows alike; a lone longer row has an unquoted separator in it.
    padded_width = _commonest(len(row.cells) for row in rows)
    for row in rows:
        if len(row.cells) not in (width, max(width, padded_width)) or any(row.cells[width:]):
            raise MoralpathError(
                f"{row.origin}: its cells do not fit the table's {width} column(s); add any missing cell, "
                "and put quotes around text that holds the separator or a line break."
            )
    return [Row(row.cells[:width], row.origin) for row in rows]


def _filled_width(cells: Sequence[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)


def _commonest(values: Iterable[int]) -> int:
    counts = Counter(values)
    return max(counts, key=counts.__getitem__, default=0)
