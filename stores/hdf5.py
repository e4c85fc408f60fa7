"""Reads and writes HDF5 files of arrays and JSON metadata (the facts), under a checksum (the seal)."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np

from stores.errors import StoreError
from stores.files import replacing
from stores.keys import digest

Sealed = tuple[dict[str, np.ndarray], dict[str, Any]]
"""The arrays and the facts of a sealed file."""
FORMAT = 3
"""This format is written, and is the newest that is read. All share one HDF5 structure, with other keys."""

MALFORMED = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError)
"""Code that meets a file with the wrong contents raises one of these."""
_MAX_FACTS_BYTES = 4 * 10**6
_MAX_ARRAYS = 10_000


class _DeferredFailureFile(io.FileIO):
    """Records a failed write and does not raise it, since HDF5 may crash the process on a full disk."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


@contextmanager
def creating(path: Path, **options: Any) -> Iterator[h5py.File]:
    """Opens a new HDF5 file, which is written whole or not at all."""
    with replacing(path) as draft, _DeferredFailureFile(draft, "w+") as raw:
        try:
            with h5py.File(raw, "w", **options) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


def write_sealed(path: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    """Writes the arrays and the facts, with a checksum over both."""
    text = json.dumps(facts)
    if len(text) > _MAX_FACTS_BYTES:
        raise StoreError(f"A bundle's settings and figures may take {_MAX_FACTS_BYTES // 10**6} MB at most.")
    # These HDF5 versions checksum their own metadata, so that damage there is an error and not a crash.
    with creating(path, libver=("v110", "v110")) as file:
        file.attrs["format"] = FORMAT
        file.attrs["seal"] = np.bytes_(seal(arrays, text))
        file["facts"] = np.bytes_(text)
        file.create_group("arrays").update(arrays)


def sealed_bytes(arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> bytes:
    """Returns the contents of the file that `write_sealed` would write."""
    with TemporaryDirectory() as folder:
        write_sealed(Path(folder, "sealed.h5"), arrays, facts)
        return Path(folder, "sealed.h5").read_bytes()


def read_sealed(path: Path) -> Sealed:
    """Returns a file's arrays and facts as they were written."""
    return read_with_format(path)[1:]


def read_with_format(path: Path) -> tuple[int, dict[str, np.ndarray], dict[str, Any]]:
    """Returns a file's format, arrays and facts. It refuses one that is damaged or too new."""
    try:
        # Given a path, HDF5 would lock the file, and fail if another program has it open.
        raw = path.open("rb")
    except FileNotFoundError as error:
        raise StoreError(f"There is no file {path}.") from error
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    damaged = StoreError(f"{path} is damaged, or is not a moralpath bundle.")
    try:
        with raw, h5py.File(raw, "r") as file:
            number = int(file.attrs["format"])
            if number > FORMAT:
                raise StoreError(
                    f"{path} has format {number}, and this version reads up to {FORMAT}. Upgrade moralpath."
                )
            arrays, text = _read_contents(file, path.stat().st_size)
            is_sealed = file.attrs["seal"].decode() == seal(arrays, text)
            facts = json.loads(text)
    except StoreError:
        raise
    except MALFORMED as error:
        raise damaged from error
    if not is_sealed:
        raise damaged
    return number, arrays, facts


def _read_contents(file: h5py.File, file_size: int) -> tuple[dict[str, np.ndarray], str]:
    """Returns the arrays and the facts' text, after checking that they take no more memory than the file."""
    group = _member(file, "arrays")
    if len(group) > _MAX_ARRAYS:
        raise ValueError("There are too many arrays.")
    # A list, since h5py's iterator would hold its global lock while a traceback refers to it.
    datasets = {name: _member(group, name) for name in list(group)}
    facts = _member(file, "facts")
    for dataset in (facts, *datasets.values()):
        is_plain = not (dataset.chunks or dataset.is_virtual or dataset.external)
        if not is_plain or dataset.dtype.kind not in ("S" if dataset is facts else "biuf"):
            raise ValueError("An array is compressed, lies in another file, or holds no numbers.")
    if facts.nbytes > _MAX_FACTS_BYTES or sum(dataset.nbytes for dataset in datasets.values()) > file_size:
        raise ValueError("The file declares more than it holds.")
    return {name: dataset[...] for name, dataset in datasets.items()}, facts[()].decode()


def _member(group: h5py.Group, name: str) -> Any:
    """Returns a member of a group, but follows no link, which could lead to any file of the user's."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is missing, or is a link.")
    return group[name]


def seal(arrays: Mapping[str, np.ndarray], text: str) -> str:
    """Returns one checksum over the arrays and the JSON text of the facts."""
    hashes = {
        name: [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in arrays.items()
    }
    return digest(hashes, text)
