"""Looks after a store: measures it, finds what can be deleted, and exports it."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stores.entry import Entry
from stores.errors import StoreError
from stores.store import Store, delete_written, written_files

# A write takes seconds. A scratch folder that is younger than this may be one of a live run.
_ABANDONED_AFTER_SECONDS = 3600
_CHUNK_PROVENANCE = ("rows", "row_hashes")


def size_of(folder: Path) -> int:
    """Returns the bytes that the store wrote in a folder."""
    with suppress(FileNotFoundError):  # A live run may move it at any time.
        return sum(path.stat().st_size for path in written_files(folder))
    return 0


def garbage(store: Store) -> Iterator[tuple[Path, str]]:
    """Yields each folder that no run can use, with the reason."""
    for folder in store.leftovers():
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                yield folder, "left by an interrupted write"
    for entry, damage in damaged(store.entries()):
        yield entry.path, damage


def delete(folders: Iterable[Path]) -> None:
    """Deletes entries or scratch folders. It writes nothing, so it works on a full disk."""
    for folder in folders:
        try:
            delete_written(folder)
        except OSError as error:
            raise StoreError(f"Cannot delete {folder}: {error.strerror}.") from error


def damaged(entries: Iterable[Entry]) -> list[tuple[Entry, str]]:
    """Returns each damaged entry, with what is wrong with it."""
    checked = ((entry, entry.damage()) for entry in entries)
    return [(entry, damage) for entry, damage in checked if damage]


def export(groups: Mapping[str, Sequence[Entry]], path: Path) -> None:
    """Writes an HDF5 file with a group for each name, which joins the distinct rows of its entries."""
    from stores.hdf5 import creating

    for entry, damage in damaged(entry for entries in groups.values() for entry in entries):
        raise StoreError(f"In {entry.path}, {damage}. Run again to recompute it, then export.")
    with creating(path) as file:
        for name, entries in _joinable(groups):
            group = file.create_group(name)
            provenance = entries[0].provenance
            shared = {key: value for key, value in provenance.items() if key not in _CHUNK_PROVENANCE}
            group.attrs["provenance"] = json.dumps(shared)
            group.attrs["facts"] = json.dumps(entries[0].record["facts"])
            parts = list(_distinct_rows(entries))
            for array in entries[0].names:
                _export_array(group, array, parts)


def _joinable(groups: Mapping[str, Sequence[Entry]]) -> Iterator[tuple[str, list[Entry]]]:
    """Splits a group whose rows differ in shape, as those of runs with two and three frameworks do."""
    for name, entries in groups.items():
        by_shape = defaultdict(list)
        for entry in entries:
            by_shape[repr([entry.metadata(array)["shape"][1:] for array in entry.names])].append(entry)
        for number, part in enumerate(by_shape.values(), 1):
            yield name if number == 1 else f"{name}-{number}", part


def _distinct_rows(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[int] | slice]]:
    """Yields each entry with its rows that no earlier one has. Runs of different sizes leave overlaps."""
    seen: set[str] = set()
    for entry in entries:
        hashes = entry.provenance.get("row_hashes")
        if hashes is None:
            yield entry, slice(None)
        elif not seen.issuperset(hashes):
            yield entry, [row for row, row_hash in enumerate(hashes) if row_hash not in seen]
            seen.update(hashes)


def _export_array(group: Any, name: str, parts: Sequence[tuple[Entry, list[int] | slice]]) -> None:
    import h5py
    import numpy as np

    dataset = None
    for entry, rows in parts:  # One at a time: the whole may not fit in memory.
        values = entry.read(name)[rows]
        is_text = values.dtype.kind == "T"
        if is_text:
            # HDF5 ends a string at a null, which a model can generate.
            values = np.frompyfunc(lambda text: text.replace("\0", "\ufffd"), 1, 1)(values.astype(object))
        if dataset is None:
            dtype = h5py.string_dtype() if is_text else values.dtype
            row_shape = values.shape[1:]
            dataset = group.create_dataset(name, (0, *row_shape), dtype, maxshape=(None, *row_shape))
            dataset.attrs["dimensions"] = entry.dims(name)
        dataset.resize(len(dataset) + len(values), axis=0)
        dataset[len(dataset) - len(values) :] = values
