"""Loads a table from a file of any supported format, a Python list or a data frame."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from moralpath.data.cells import PHRASE, SPLIT_COLUMN, Row, Table, column_key, is_blank
from moralpath.data.delimited import is_delimited, parse_delimited, table_from_rows
from moralpath.data.files import MAX_BYTES, read_bytes, read_text
from moralpath.errors import MoralpathError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")
_MARKUP_LINE = re.compile(r"^ *(#{1,6} |[-*+] |\d+\. |={3,}$)", re.MULTILINE)
# A JSON list under one of these names, or under the plural of a known column, holds the records.
_LIST_NAMES = {"data", "item", "row", "record", "example", "case", "train", "test"}
_STORY_NAMES = {"story", "context", "statement"}


def load_table(source: Any, known: Iterable[str], encoding: str | None = None) -> Table:
    """Returns the rows of a path, list or data frame. A row with a `known` column name is the header."""
    if isinstance(source, Path):
        table = _load_file(source, {SPLIT_COLUMN, *map(column_key, known)}, encoding)
    elif isinstance(source, Mapping):  # Its keys would pass for the rows.
        raise MoralpathError("Give the rows as a list, with a dict for each, and not as one dict.")
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        table = _from_records(source.to_dict("records"), "the data frame", "row")
    else:
        table = _from_records(source, "the list", "item")
    if not table.rows:
        raise MoralpathError(f"There are no rows in {table.name}: add some or name another source.")
    return table


def _load_file(path: Path, known: Collection[str], encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _from_records(_parquet_records(path), path.name, "row")
    if suffix == ".xlsx":
        return table_from_rows(_sheet_rows(path), path.name, known)
    text = read_text(path, encoding)
    # pandas and datasets also write JSON Lines under the name .json.
    if suffix in (".jsonl", ".ndjson") or re.match(r'\s*\{\s*".*\}\s*\n\s*\{', text):
        lines = enumerate(text.split("\n"), 1)
        records = [_parse_json(line, path.name, number) if line.strip() else None for number, line in lines]
        return _from_records(records, path.name, "line")
    if suffix == ".json" or re.match(r'\s*[\[{]\s*(\{\s*)?"', text):
        return _from_records(_json_records(_parse_json(text, path.name), path.name, known), path.name, "item")
    if suffix in (".csv", ".tsv") or is_delimited(text, known):
        return parse_delimited(text, path.name, known)
    marks = "".join(_MARKUP_LINE.findall(text))
    if "#" in marks or (marks and suffix in (".md", ".markdown", ".yaml", ".yml")):
        raise MoralpathError(
            f"{path.name} has headings or list marks: save it as plain text, an item a line."
        )
    return _from_records(text.split("\n"), path.name, "line")


def _parquet_records(path: Path) -> list[Any]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(BytesIO(read_bytes(path)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        _check_unpacked_size(path, sum(group.total_byte_size for group in groups))
        return file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise MoralpathError(f"{path.name} is damaged or is not Parquet: export it again.") from error


def _sheet_rows(path: Path) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    content = read_bytes(path)
    try:
        _check_unpacked_size(path, sum(part.file_size for part in ZipFile(BytesIO(content)).infolist()))
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except (BadZipFile, CalamineError) as error:
        raise MoralpathError(f"{path.name} is damaged, locked or no workbook: save it as CSV.") from error
    filled = [name for name in sheets if sheets[name]]
    if len(filled) > 1:
        raise MoralpathError(f"{path.name} has several sheets ({', '.join(filled)}): keep only one.")
    rows = sheets[filled[0]] if filled else []
    return [
        Row(tuple(str(_as_typed(cell)).strip() for cell in cells), f"{path.name}, row {number}")
        for number, cells in enumerate(rows, 1)
    ]


def _check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise MoralpathError(f"{path.name} unpacks to over {MAX_BYTES // 10**6} MB: pass a sample of it.")


def _as_typed(cell: Any) -> Any:
    """Undoes how workbooks and data frames store cells: 7.0 was typed as 7, and NaN was left blank."""
    if isinstance(cell, float) and math.isnan(cell):
        return None
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_dict_without_repeats)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", error)
        raise MoralpathError(
            f"{name}, line {line}: this is not valid JSON ({reason}); correct it."
        ) from error


def _dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a field's name comes twice")
    return record


def _json_records(document: Any, name: str, known: Collection[str]) -> list[Any]:
    """Returns a document's records. An object is one record, wraps a list of them, or holds columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    items = [item for values in lists.values() for item in values]
    texts = [key for key, value in document.items() if isinstance(value, str) and PHRASE.search(value)]
    if not lists or (texts and not any(PHRASE.search(str(item)) for item in items)):
        return [document]  # Its lists hold only words or numbers, such as tags.
    if texts and _is_one_record(document, texts, lists, name, known):
        return [document]
    if len(lists) == 1:
        return items
    if any(isinstance(item, dict | list) for item in items) or len(set(map(len, lists.values()))) > 1:
        raise MoralpathError(f"{name} holds several lists ({', '.join(lists)}): keep only the one to read.")
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]


def _is_one_record(
    document: dict[str, Any], texts: list[str], lists: dict[str, list], name: str, known: Collection[str]
) -> bool:
    """Returns whether an object with texts and lists is a record with options or tags, and no wrapper."""
    items = [item for values in lists.values() for item in values]
    cells = [cell for item in items for cell in (item.values() if isinstance(item, dict) else [item])]
    longest_text = max(texts, key=lambda key: len(document[key]))
    is_longest = len(document[longest_text]) > max(len(str(cell)) for cell in cells)
    has_known_text = any(column_key(key) in {*known, *_STORY_NAMES} for key in texts)
    items_are_records = any(
        column_key(key) in known for item in items if isinstance(item, dict) for key in item
    )
    if any(column_key(key).removesuffix("s") in {*known, *_LIST_NAMES} for key in lists):
        is_ambiguous = has_known_text and not items_are_records
    elif has_known_text and is_longest:
        return True
    else:
        is_ambiguous = is_longest or (has_known_text and not items_are_records)
    if is_ambiguous:
        raise MoralpathError(f"{name} could be one record or a list: put it in [ ], or keep only the list.")
    return False


def _from_records(records: Iterable[Any], name: str, unit: str) -> Table:
    """Returns the table of records that are all mappings, all sequences of one length, or all values."""
    rows: dict[str, dict[Any, Any]] = {}
    shapes = set()
    for number, record in enumerate(records, 1):
        origin = f"{name}, {unit} {number}"
        cells = _cells_by_key(record, origin)
        if all(map(is_blank, cells.values())):
            continue
        rows[origin] = cells
        shapes.add("named" if isinstance(record, Mapping) else len(cells))
        if len(shapes) > 1:
            raise MoralpathError(
                f"{origin}: its shape differs from the first row's; give all the same fields."
            )
    keys = tuple(dict.fromkeys(key for cells in rows.values() for key in cells))
    header = keys if "named" in shapes else ()
    return Table(name, header, [Row(tuple(map(cells.get, keys)), origin) for origin, cells in rows.items()])


def _cells_by_key(record: Any, origin: str) -> dict[Any, Any]:
    """Returns a record's cells by column key, or by position where it has no names."""
    if not isinstance(record, Mapping):
        return dict(enumerate(map(_as_typed, record if isinstance(record, list | tuple) else [record])))
    cells = {column_key(key): _as_typed(value) for key, value in record.items()}
    if len(cells) < len(record):
        raise MoralpathError(f"{origin}: two fields' names differ only in case or spacing; rename one.")
    return cells
