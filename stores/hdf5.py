"""Reads and writes HDF5 files. A sealed one holds arrays, JSON facts, a format number and a checksum."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stores.errors import StoreError
from stores.files import replacing
from stores.keys import digest

Sealed = tuple[dict[str, np.ndarray], dict[str, Any]]
"""The arrays and the facts of a sealed file."""
FORMAT = 3
"""The format that is written, and the newest that is read. Formats differ in contents, and not in layout."""

_SIGNS_OF_DAMAGE = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, OverflowError)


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
    # These HDF5 versions checksum their own metadata, so that damage there is an error and not a crash.
    with creating(path, libver=("v110", "v110")) as file:
        file.attrs["format"] = FORMAT
        file.attrs["seal"] = np.bytes_(_seal(arrays, text))
        file["facts"] = np.bytes_(text)
        file.create_group("arrays").update(arrays)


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
            # A list, since h5py's iterator would hold its global lock for as long as an error is kept.
            arrays = {name: values[()] for name, values in list(file["arrays"].items())}
            text, seal = file["facts"][()].decode(), file.attrs["seal"].decode()
    except StoreError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise damaged from error
    if seal != _seal(arrays, text):
        raise damaged
    return number, arrays, json.loads(text)


def _seal(arrays: Mapping[str, np.ndarray], text: str) -> str:
    hashes = {
        name: [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in arrays.items()
    }
    return digest(hashes, text)
