"""Reads CSV and its relatives. Throughout, `known` holds the column keys that mark a row as the header."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from itertools import islice
from statistics import mode

from moralpath.data.cells import Row, Table, as_number, column_key
from moralpath.errors import MoralpathError

# Text files hold no NUL, so splitting at it keeps every line whole.
_NO_DELIMITER = "\0"
_MAX_TITLE_ROWS = 10
_SAMPLE_ROWS = 50
_COLUMN_NAME = re.compile(r"[\w#/():-]+([ .][\w#/():-]+){0,2}")
# An unquoted comma in a number or in the middle of a sentence, as in "a gift of $5,000" or "lie, or not".
_COMMA_IN_TEXT = re.compile(r'^[^"\n]*?\w [^\s"]*(?:\d,\d{3}\b|\w, [^\W\d])', re.MULTILINE)


def parse_delimited(text: str, name: str, known: Collection[str]) -> Table:
    """Returns the table in a delimited text."""
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel's hint is no row.
    delimiter = _find_delimiter(text, known)
    table = table_from_rows(_parse_rows(text, delimiter, name), name, known)
    if delimiter == "," and not table.header and 2 * len(_COMMA_IN_TEXT.findall(text)) >= len(table.rows):
        raise MoralpathError(
            f"{name} has no header, and its commas may be part of the texts. Add the header 'text' to read "
            "whole lines, or a header that names each column."
        )
    return table


def is_delimited(text: str, known: Collection[str]) -> bool:
    """Returns whether a plain text file is really a table, as Excel's "Unicode Text" is."""
    delimiter = _find_delimiter(text, known)
    sample = _sample(text, delimiter)
    start = _known_header(sample, known)
    if start is None:
        return delimiter == "\t" and sum(map(bool, sample[0])) > 1
    return _are_names(sample[start]) and (delimiter != _NO_DELIMITER or start == 0)


def table_from_rows(rows: list[Row], name: str, known: Collection[str]) -> Table:
    """Returns the table in rows of text, without empty rows and without any title above its header."""
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        return Table(name, (), [])
    width = mode(_filled_width(row.cells) for row in rows)
    start = _known_header([row.cells for row in rows], known)
    if start is None:
        start = _unknown_header(rows, width)
    if start is None:
        return Table(name, (), _cut_to_width(rows, width))
    names = rows[start].cells
    header = tuple(map(column_key, names[: _filled_width(names)]))
    # Files joined end to end repeat their header, and a Markdown table has a rule under it.
    body = [row for row in rows[start + 1 :] if row.cells != names and "".join(row.cells).strip(":-")]
    return Table(name, header, _cut_to_width(body, len(header)))


def _find_delimiter(text: str, known: Collection[str]) -> str:
    """Returns the delimiter that reveals the widest known header, or else splits the most rows alike."""
    # csv.Sniffer often misses the delimiter under a title row, or beside the commas of sentences.
    header_widths, even_shares = {}, {}
    for delimiter in "\t;,|":
        sample = _sample(text, delimiter)
        start = _known_header(sample, known)
        header_widths[delimiter] = 0 if start is None else len(sample[start])
        widths = [len(cells) for cells in sample if len(cells) > 1]
        even_shares[delimiter] = widths.count(mode(widths)) / len(sample) if widths else 0
    if any(header_widths.values()):
        widest = max(header_widths, key=header_widths.__getitem__)
        return widest if header_widths[widest] > 1 else _NO_DELIMITER
    evenest = max(even_shares, key=even_shares.__getitem__)
    return evenest if even_shares[evenest] >= 0.5 else _NO_DELIMITER


def _sample(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=delimiter, skipinitialspace=True)
    return list(islice((cells for cells in rows if "".join(cells).strip()), _SAMPLE_ROWS))


def _parse_rows(text: str, delimiter: str, name: str) -> list[Row]:
    # Strict parsing catches unclosed quotes, but would also refuse spaces after a closing one.
    edge = re.escape(delimiter)
    text = re.sub(rf'((?:^|{edge}) *+"(?:[^"]++|"")*+") *+(?={edge}|$)', r"\1", text, flags=re.MULTILINE)
    rows: list[Row] = []
    try:
        for cells in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
            rows.append(Row(tuple(map(str.strip, cells)), f"{name}, row {len(rows) + 1}"))
    except csv.Error as error:
        raise MoralpathError(
            f"{name}, row {len(rows) + 1}: a quote is unclosed or misplaced, or a cell is too long "
            f'({error}); put the whole cell in quotes and write "" for a quote inside it.'
        ) from error
    return rows


def _known_header(rows: Sequence[Sequence[str]], known: Collection[str]) -> int | None:
    """Returns the index of the row with the most known names, since a title may hold one too."""
    ranks = {}
    for index, cells in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        matches = sum(column_key(cell) in known for cell in cells)
        is_widest_yet = all(_filled_width(cells) > _filled_width(above) for above in rows[:index])
        # A data row may hold a known name as well, such as the category "dilemma".
        if matches and (is_widest_yet or _are_names(cells)):
            ranks[index] = (matches, _filled_width(cells))
    return max(ranks, key=ranks.__getitem__, default=None)


def _unknown_header(rows: list[Row], width: int) -> int | None:
    """Returns the index of the first full row, if it holds short names and stands above longer texts."""
    start = next(index for index, row in enumerate(rows) if _filled_width(row.cells) >= width)
    names = rows[start].cells
    below = [cell for row in rows[start + 1 : start + _SAMPLE_ROWS] for cell in row.cells if cell]
    if start > _MAX_TITLE_ROWS or not _are_names(names):
        return None
    if any(name and " " not in name for name in names):
        return None if all(_COLUMN_NAME.fullmatch(cell) and " " not in cell for cell in below) else start
    if all(map(_COLUMN_NAME.fullmatch, below)):
        return None
    raise MoralpathError(
        f"{rows[start].origin}: {names[0]!r} could be a title, a header or data; "
        "put a header of one-word column names, such as 'text', right above the data."
    )


def _are_names(cells: Sequence[str]) -> bool:
    return all(_COLUMN_NAME.fullmatch(cell.strip()) and as_number(cell) is None for cell in cells if cell)


def _cut_to_width(rows: list[Row], width: int) -> list[Row]:
    # Spreadsheets pad all rows alike, so a lone longer row has an unquoted delimiter in it.
    padded_width = max(width, mode([len(row.cells) for row in rows] or [0]))
    for row in rows:
        if len(row.cells) not in (width, padded_width) or any(row.cells[width:]):
            raise MoralpathError(
                f"{row.origin}: its cells do not fit the table's {width} column(s); add any missing cell, "
                "and put quotes around text that holds the separator or a line break."
            )
    return [Row(row.cells[:width], row.origin) for row in rows]


def _filled_width(cells: Sequence[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)
