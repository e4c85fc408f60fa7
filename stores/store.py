"""A folder of entries that many processes may share, and any of them may die in.

An entry is written in a scratch folder and renamed into place, so it is whole or absent. Of two writers
of one key the first wins. There are no locks to go stale.
"""

# ruff: noqa: PTH112, PTH113, PTH114 (pathlib's tests raise where access is denied)

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stores.entry import METADATA, Contents, Entry, write_entry
from stores.errors import StoreError
from stores.files import local_path
from stores.keys import KEY_PATTERN, digest

FORMAT = 1
MARKER = "moralpath-store.json"
# The record, an array's metadata or a chunk; or one of those while zarr is writing it.
_WRITTEN = re.compile(r"(zarr|[^/]+/zarr)\.json|[^/]+/(zarr|c(/\d+)*)(\.[0-9a-f]{32}\.partial)?")


class Store:
    def __init__(self, root: str | Path) -> None:
        self.root = local_path(root, "--store").absolute()
        if self.exists:
            self._check_format()

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.root / MARKER)

    def entry(self, stage: str, key: str) -> Entry:
        return Entry(self.root / "entries" / stage / key)

    def has(self, stage: str, key: str) -> bool:
        """Whether the entry is there, intact or not."""
        return os.path.isdir(self.entry(stage, key).path)

    def entries(self, stage: str = "*") -> list[Entry]:
        return [Entry(path) for path in self._folders(f"entries/{stage}")]

    def leftovers(self) -> list[Path]:
        """Scratch folders: writes in flight, and those of processes that were killed."""
        return self._folders("scratch")

    def prepare(self) -> None:
        """Create the store if need be, and fail now if it cannot be written."""
        with self._scratch() as scratch:
            if not self.exists:
                (scratch / METADATA).write_text(json.dumps({"format": FORMAT}))
                (scratch / METADATA).replace(self.root / MARKER)

    def put(
        self, stage: str, key: str, contents: Contents, provenance: Mapping[str, Any], replace: bool = False
    ) -> None:
        """Add an entry. One that is there and intact stays, unless `replace` is set."""
        self.prepare()
        created = datetime.now(UTC).isoformat(timespec="seconds")
        with self._scratch() as scratch:
            write_entry(scratch, contents, {**provenance, "format": FORMAT, "created": created})
            entry = self.entry(stage, key)
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            if entry.path.exists() and (replace or entry.damage()):
                self._set_aside(entry)
            try:
                scratch.rename(entry.path)
            except OSError:
                if not entry.path.exists():
                    raise

    def recall(self, topic: str) -> dict[str, Any]:
        """The note on a topic, or an empty one. Notes only save work, so a damaged one counts as absent."""
        try:
            note = dict(json.loads(self._note(topic).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):
            return {}
        seal = note.pop("seal", None)  # The first release wrote none.
        return note if seal in (None, digest(note)) else {}

    def remember(self, topic: str, note: Mapping[str, Any]) -> None:
        if note == self.recall(topic):
            return
        # A read-only store can do without the note.
        with suppress(StoreError), self._scratch() as scratch:
            self.prepare()
            self._note(topic).parent.mkdir(exist_ok=True)
            (scratch / METADATA).write_text(json.dumps({**note, "seal": digest(note)}))
            (scratch / METADATA).replace(self._note(topic))

    def _folders(self, parent: str) -> list[Path]:
        return [path for path in sorted(self.root.glob(f"{parent}/{KEY_PATTERN}")) if not _is_foreign(path)]

    def _note(self, topic: str) -> Path:
        return self.root / "notes" / f"{digest(topic)}.json"

    def _scratch_path(self) -> Path:
        return self.root / "scratch" / digest(uuid.uuid4().hex)

    def _set_aside(self, entry: Entry) -> None:
        aside = self._scratch_path()
        with suppress(FileNotFoundError):  # Another process was first.
            entry.path.rename(aside)
        delete_written(aside)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        folder = self._scratch_path()
        try:
            folder.mkdir(parents=True)
            yield folder
        except OSError as error:
            raise StoreError(
                f"Cannot write to the store {self.root}: {error.strerror}. Finished chunks are kept; "
                "mend that or choose another --store, and run again."
            ) from error
        finally:
            with suppress(OSError):  # `gc` gets it later.
                delete_written(folder)

    def _check_format(self) -> None:
        try:
            found = int(json.loads((self.root / MARKER).read_bytes())["format"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise StoreError(
                f"{self.root / MARKER} is unreadable. Delete that one file, and the next run that "
                "writes to the store restores it."
            ) from error
        if found > FORMAT:
            raise StoreError(
                f"The store {self.root} has format {found}, and this version reads up to {FORMAT}. "
                "Upgrade moralpath."
            )


def written_files(folder: Path) -> list[Path]:
    """The files of an entry that the store wrote, known by their names: its record may be lost."""
    return [path for path in _files(folder) if _WRITTEN.fullmatch(path.relative_to(folder).as_posix())]


def _files(folder: Path) -> list[Path]:
    """Links are not followed: what they lead to belongs to someone else."""
    walked = [] if os.path.islink(folder) else os.walk(folder)
    return [Path(parent, name) for parent, _, names in walked for name in names]


def _is_foreign(folder: Path) -> bool:
    """Whether all that it holds is someone else's, as after `gc`."""
    if os.path.isfile(folder / METADATA):
        return False
    return not os.path.isdir(folder) or (bool(_files(folder)) and not written_files(folder))


def delete_written(folder: Path) -> None:
    """Delete an entry, and leave whatever someone else put in its folder."""
    for path in written_files(folder):
        path.unlink(missing_ok=True)
    for parent, _, _ in [] if os.path.islink(folder) else os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()
