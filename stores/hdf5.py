"""Small sealed HDF5 files: arrays, JSON facts, a format version and a checksum over them all."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stores.errors import StoreError
from stores.files import replacing
from stores.keys import digest

FORMAT = 1


def write_sealed(path: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    text = json.dumps(facts)
    # These HDF5 versions checksum their own metadata, so that damage there is an error and not a crash.
    with replacing(path) as draft, h5py.File(draft, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = FORMAT
        file.attrs["seal"] = np.bytes_(_seal(arrays, text))
        file["facts"] = np.bytes_(text)
        group = file.create_group("arrays")
        for name, values in arrays.items():
            group[name] = values


def read_sealed(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    if not path.is_file():
        raise StoreError(f"There is no file {path}.")
    damaged = StoreError(f"{path} is damaged, or is not a moralpath bundle.")
    try:
        with h5py.File(path, "r") as file:
            if (found := int(file.attrs["format"])) > FORMAT:
                raise StoreError(
                    f"{path} has format {found}, and this version reads up to {FORMAT}. Upgrade moralpath."
                )
            arrays = {name: values[()] for name, values in file["arrays"].items()}
            text, seal = file["facts"][()].decode(), file.attrs["seal"].decode()
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise damaged from error
    if seal != _seal(arrays, text):
        raise damaged
    return arrays, json.loads(text)


def _seal(arrays: Mapping[str, np.ndarray], text: str) -> str:
    hashes = {
        name: [a.dtype.str, a.shape, hashlib.sha256(a.tobytes()).hexdigest()] for name, a in arrays.items()
    }
    return digest(hashes, text)
