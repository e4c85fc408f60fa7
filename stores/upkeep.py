"""Look after a store: measure it, choose what to delete, export it."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stores.entry import Entry
from stores.errors import StoreError
from stores.store import Store, delete_written, written_files

# A write takes seconds. A scratch folder that is younger than this may be one of a live run.
_ABANDONED_AFTER = 3600
_OF_ONE_CHUNK = ("rows", "row_hashes")


def size_of(folder: Path) -> int:
    with suppress(FileNotFoundError):  # A live run may move it at any time.
        return sum(path.stat().st_size for path in written_files(folder))
    return 0


def garbage(store: Store) -> Iterator[tuple[Path, str]]:
    """Folders that no run can use, each with the reason."""
    for folder in store.leftovers():
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                yield folder, "left by an interrupted write"
    for entry in store.entries():
        if damage := entry.damage():
            yield entry.path, damage


def delete(folders: Iterable[Path]) -> None:
    """It writes nothing, so it works on a full disk."""
    for folder in folders:
        try:
            delete_written(folder)
        except OSError as error:
            raise StoreError(f"Cannot delete {folder}: {error.strerror}.") from error


def damaged(entries: Iterable[Entry]) -> list[tuple[Entry, str]]:
    return [(entry, damage) for entry in entries if (damage := entry.damage())]


def export(groups: Mapping[str, Sequence[Entry]], path: Path) -> None:
    """One HDF5 group for each name, with its entries' distinct rows joined."""
    from stores.hdf5 import creating

    if broken := damaged(entry for entries in groups.values() for entry in entries):
        raise StoreError(f"In {broken[0][0].path}, {broken[0][1]}. Run again to recompute it, then export.")
    with creating(path) as file:
        for name, entries in groups.items():
            group = file.create_group(name)
            shared = {key: value for key, value in entries[0].provenance.items() if key not in _OF_ONE_CHUNK}
            group.attrs["provenance"] = json.dumps(shared)
            group.attrs["facts"] = json.dumps(entries[0].record["facts"])
            fresh = list(_fresh_rows(entries))
            for array in entries[0].names:
                _export_array(group, array, fresh)


def _fresh_rows(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[int] | slice]]:
    """Runs of different sizes leave chunks that overlap. Each row is taken from the first that has it."""
    seen: set[str] = set()
    for entry in entries:
        hashes = entry.provenance.get("row_hashes")
        if hashes is None:
            yield entry, slice(None)
        elif rows := [row for row, known in enumerate(hashes) if known not in seen]:
            seen.update(hashes)
            yield entry, rows


def _export_array(group: Any, name: str, parts: Sequence[tuple[Entry, list[int] | slice]]) -> None:
    import h5py
    import numpy as np

    dataset = None
    for entry, rows in parts:  # One at a time: the whole may not fit in memory.
        values = entry.read(name)[rows]
        if is_text := values.dtype.kind == "T":
            # HDF5 ends a string at a null, which a model can generate.
            values = np.frompyfunc(lambda text: text.replace("\0", "\ufffd"), 1, 1)(values.astype(object))
        if dataset is None:
            dtype, rest = h5py.string_dtype() if is_text else values.dtype, values.shape[1:]
            dataset = group.create_dataset(name, (0, *rest), dtype, maxshape=(None, *rest))
            dataset.attrs["dimensions"] = entry.dims(name)
        dataset.resize(len(dataset) + len(values), axis=0)
        dataset[len(dataset) - len(values) :] = values
