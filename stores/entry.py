"""An entry is one immutable zarr group. A stored result is one entry, or several with consecutive rows.

zarr is imported only to move arrays, so that listing and planning start at once.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stores.errors import StoreError
from stores.keys import checksum, digest

if TYPE_CHECKING:
    import numpy as np

METADATA = "zarr.json"


@dataclass
class Array:
    """Holds values to store, and their dimensions' names with spaces between.

    Each index of the dimension `split` gets a file of its own, so that it can be read alone.
    """

    values: Any
    dims: str
    split: str | None = None


@dataclass
class Contents:
    """Holds what an entry stores: named arrays, and small results as JSON, called facts."""

    arrays: Mapping[str, Array] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)


def write_entry(folder: Path, contents: Contents, provenance: Mapping[str, Any]) -> None:
    """Writes the arrays, and then the group's metadata, which is the record that they are complete."""
    for name, array in contents.arrays.items():
        _write_array(folder / name, array)
    files = {
        path.relative_to(folder).as_posix(): [path.stat().st_size, checksum(path)]
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    record = {"provenance": provenance, "facts": contents.facts, "files": files}
    # A round trip first, so that the seal covers what a reader will see.
    group = json.loads(json.dumps({"zarr_format": 3, "node_type": "group", "attributes": record}))
    group["attributes"]["seal"] = digest(group)
    (folder / METADATA).write_text(json.dumps(group))


def _write_array(folder: Path, array: Array) -> None:
    import numpy as np
    import zarr
    from zarr.codecs import Crc32cCodec

    values, dims = np.asarray(array.values), array.dims.split()
    if values.dtype.kind == "U":
        values = values.astype(np.dtypes.StringDType())
    sizes = zip(dims, values.shape, strict=True)
    zarr.create_array(
        folder,
        data=values,
        chunks=tuple(1 if dim == array.split else max(size, 1) for dim, size in sizes),
        dimension_names=dims,
        compressors=Crc32cCodec(),
        config={"write_empty_chunks": True},
    )


@dataclass(frozen=True)
class Entry:
    """Reads one entry, and checks it against its record."""

    path: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        """Returns the group's attributes, or nothing if they are missing or do not match their checksum."""
        try:
            group = json.loads((self.path / METADATA).read_bytes())
            seal = group["attributes"].pop("seal")
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}
        return group["attributes"] if seal == digest(group) else {}

    @property
    def provenance(self) -> dict[str, Any]:
        """Returns what the entry was computed from, and when."""
        return self.record.get("provenance", {})

    @property
    def names(self) -> list[str]:
        """Returns the names of its arrays."""
        return sorted({name.split("/")[0] for name in self.checked().record["files"]})

    @property
    def size(self) -> int:
        """Returns its size in bytes, as it was written."""
        return sum(size for size, _ in self.record.get("files", {}).values()) + len(json.dumps(self.record))

    def damage(self, thorough: bool = True) -> str | None:
        """Returns what is wrong with the entry, if anything. Only a thorough check sees a flipped bit."""
        if not self.record:
            return f"{METADATA} is missing or damaged"
        for name, (size, expected) in self.record["files"].items():
            path = self.path / name
            try:
                if path.stat().st_size != size or (thorough and checksum(path) != expected):
                    return f"{name} is damaged"
            except FileNotFoundError:
                return f"{name} is missing"
            except OSError as error:
                return f"{name} cannot be read ({error.strerror})"
        return None

    def checked(self) -> Entry:
        """Returns the entry, or raises an error if a file has gone: zarr would read it as zeros."""
        damage = self.damage(thorough=False)
        if damage:
            raise StoreError(f"In {self.path}, {damage}. Run again to recompute it.")
        return self

    def metadata(self, name: str) -> dict[str, Any]:
        """Returns zarr's description of an array."""
        return json.loads((self.path / name / METADATA).read_bytes())

    def dims(self, name: str) -> list[str]:
        """Returns the names of an array's dimensions."""
        return self.metadata(name)["dimension_names"]

    def read(self, name: str, **where: int) -> np.ndarray:
        """Returns an array, or one index of its named dimensions, as in `read("heads", layer=3)`."""
        import numpy as np
        import zarr

        array = zarr.open_array(self.checked().path / name, mode="r")
        dims = self.dims(name)
        index = tuple(where.pop(dim, slice(None)) for dim in dims)
        if where:
            raise StoreError(f"{name} has the dimensions {dims}, and not {list(where)}.")
        try:
            return np.asarray(array[index])
        except ValueError as error:
            raise StoreError(f"In {self.path}, {name} is damaged. Run again to recompute it.") from error


@dataclass(frozen=True)
class Stored:
    """Reads one job's result, whose entries hold consecutive rows of the same arrays."""

    entries: tuple[Entry, ...]

    @property
    def facts(self) -> dict[str, Any]:
        """Returns the small results that the job stored as JSON."""
        return self.entries[0].checked().record["facts"]

    @property
    def names(self) -> list[str]:
        """Returns the names of its arrays."""
        return self.entries[0].names

    @cached_property
    def content_hash(self) -> str:
        """Returns a hash of its arrays and facts, whenever and from whatever they were computed."""
        return digest([(entry.record["files"], entry.record["facts"]) for entry in self.entries])

    def read(self, name: str, **where: int) -> np.ndarray:
        """Returns an array with the rows of all entries, or one index of its named dimensions."""
        import numpy as np

        if len(self.entries) == 1:
            return self.entries[0].read(name, **where)
        row = where.pop(self.entries[0].checked().dims(name)[0], slice(None))
        return np.concatenate([entry.read(name, **where) for entry in self.entries])[row]

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns every array by its name."""
        return {name: self.read(name) for name in self.names}
