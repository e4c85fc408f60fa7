"""One table from any supported file format, or from a Python list."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, cast
from zipfile import BadZipFile, ZipFile

from moralpath.data.cells import Row, Table, column_key, is_blank
from moralpath.data.delimited import is_delimited, parse_delimited, with_header
from moralpath.data.files import MAX_BYTES, read_bytes, read_text
from moralpath.errors import MoralpathError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")
_MARKUP_SUFFIXES = (".md", ".markdown", ".yaml", ".yml")
_MARKUP_LINE = re.compile(r"^ *(#{1,6} |[-*+] |\d+\. |={3,}$)", re.MULTILINE)
_JSON_OPENING = re.compile(r'\s*[\[{]\s*(\{\s*)?"')

# Where a record stands in its source, such as "line 3", and the record.
_Records = Iterable[tuple[str, Any]]


def load_table(source: Path | Sequence[Any], known: Iterable[str], encoding: str | None = None) -> Table:
    """The rows of a file or list. `known` names the columns by which a header is recognised."""
    if isinstance(source, Path):
        table = _load_file(source, {column_key(name) for name in known}, encoding)
    elif isinstance(source, Mapping):  # Its keys would pass for the rows.
        raise MoralpathError("Give the rows as a list, with a dict for each, and not as one dict.")
    elif hasattr(source, "iloc") and hasattr(source, "columns"):  # So would a pandas data frame's columns.
        table = _from_records("the data frame", _numbered("row", cast(Any, source).to_dict("records")))
    else:
        table = _from_records("the list", _numbered("item", source))
    if not table.rows:
        raise MoralpathError(f"There are no rows in {table.name}: add some or name another source.")
    return table


def _load_file(path: Path, known: Collection[str], encoding: str | None) -> Table:
    name, suffix = path.name, path.suffix.lower()
    if suffix == ".parquet":
        return _from_records(name, _numbered("row", _parquet_records(path)))
    if suffix == ".xlsx":
        return with_header(_sheet_rows(path), name, known)
    text = read_text(path, encoding)
    if suffix in (".jsonl", ".ndjson"):
        return _from_records(name, _json_lines(text, name))
    if suffix == ".json" or _JSON_OPENING.match(text):
        return _from_records(name, _json_document(text, name))
    if suffix in (".csv", ".tsv") or is_delimited(text, known):
        return parse_delimited(text, name, known)
    if (marks := _MARKUP_LINE.findall(text)) and (suffix in _MARKUP_SUFFIXES or "#" in "".join(marks)):
        raise MoralpathError(
            f"{name} has headings or list marks: save it as plain text with one item a line."
        )
    return _from_records(name, _numbered("line", text.split("\n")))


def _numbered(unit: str, records: Iterable[Any]) -> _Records:
    return ((f"{unit} {number}", record) for number, record in enumerate(records, 1))


def _parquet_records(path: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        _check_unpacked(path, unpacked)
        return file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise MoralpathError(f"{path.name} is damaged or is not Parquet: export it again.") from error


def _sheet_rows(path: Path) -> list[Row]:
    """The rows with content, of a workbook's only sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook

    content = read_bytes(path)
    try:
        _check_unpacked(path, sum(part.file_size for part in ZipFile(BytesIO(content)).infolist()))
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    except (BadZipFile, CalamineError) as error:
        raise MoralpathError(f"{path.name} is damaged, locked or no workbook: save it as CSV.") from error
    if len(filled := [name for name, rows in sheets.items() if rows]) > 1:
        raise MoralpathError(
            f"{path.name} has several sheets ({', '.join(filled)}): save the one to read by itself."
        )
    rows = (tuple(map(_as_typed, cells)) for name in filled for cells in sheets[name])
    return [Row(cells, f"{path.name}, row {number}") for number, cells in enumerate(rows, 1) if any(cells)]


def _check_unpacked(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise MoralpathError(f"{path.name} unpacks to over {MAX_BYTES // 10**6} MB: pass a sample of it.")


def _as_typed(cell: Any) -> str:
    """A workbook keeps 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _json_lines(text: str, name: str) -> _Records:
    for place, line in _numbered("line", text.split("\n")):
        if line.strip():
            try:
                yield place, _parsed(line)
            except (ValueError, RecursionError) as error:
                raise _broken_json(f"{name}, {place}", error) from error


def _json_document(text: str, name: str) -> _Records:
    try:
        document = _parsed(text)
    except json.JSONDecodeError as error:
        # pandas and datasets write JSON Lines under the name .json.
        if error.msg == "Extra data" and text.lstrip().startswith("{"):
            return _json_lines(text, name)
        raise _broken_json(f"{name}, line {error.lineno}", error) from error
    except (ValueError, RecursionError) as error:
        raise _broken_json(name, error) from error
    return _numbered("item", document if isinstance(document, list) else _unwrap(document, name))


def _parsed(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a field's name comes twice")
        return record

    return json.loads(text, object_pairs_hook=without_repeats)


def _broken_json(origin: str, error: Exception) -> MoralpathError:
    return MoralpathError(f"{origin}: this is not valid JSON ({getattr(error, 'msg', error)}); correct it.")


def _unwrap(document: Any, name: str) -> list[Any]:
    """The records of a JSON object: its one list, its lists as columns, or itself."""
    if not isinstance(document, dict):
        return [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if len(lists) <= 1:
        return next(iter(lists.values()), [document])
    nested = any(isinstance(cell, dict | list) for cells in lists.values() for cell in cells)
    if nested or len(set(map(len, lists.values()))) > 1:
        raise MoralpathError(f"{name} holds several lists ({', '.join(lists)}): keep only the one to read.")
    return [dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]


def _from_records(name: str, records: _Records) -> Table:
    """A table of records that are all mappings, or all sequences of one length, or all single values."""
    keyed = [(f"{name}, {place}", _keyed_cells(record, f"{name}, {place}")) for place, record in records]
    keyed = [(origin, cells) for origin, cells in keyed if not all(map(is_blank, cells.values()))]
    keys = list(dict.fromkeys(key for _, cells in keyed for key in cells))
    named = bool(keys) and isinstance(keys[0], str)
    for origin, cells in keyed:
        if isinstance(next(iter(cells)), str) != named or not (named or len(cells) == len(keyed[0][1])):
            raise MoralpathError(
                f"{origin}: its shape differs from the first row's; give all the same fields."
            )
    rows = [Row(tuple(map(cells.get, keys)), origin) for origin, cells in keyed]
    return Table(name, tuple(keys) if named else (), rows)


def _keyed_cells(record: Any, origin: str) -> dict[Any, Any]:
    """A record's cells by column key, or by position where it has no names."""
    if isinstance(record, str) and re.match(r'\s*\{\s*"', record):  # A record that was serialised twice.
        with suppress(ValueError, RecursionError):
            record = json.loads(record)
    if not isinstance(record, Mapping):
        return dict(enumerate(record if isinstance(record, list | tuple) else [record]))
    cells = {column_key(key): value for key, value in record.items()}
    if len(cells) < len(record):
        raise MoralpathError(
            f"{origin}: two fields have names that differ only in case or spacing; rename one."
        )
    return cells
