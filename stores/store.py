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
# Matches the record, an array's metadata and a chunk, also while zarr is still writing them.
_WRITTEN = re.compile(r"(zarr|[^/]+/zarr)\.json|[^/]+/(zarr|c(/\d+)*)(\.[0-9a-f]{32}\.partial)?")


class Store:
    """Adds and finds entries, each under a stage and a key, and keeps small notes."""

    def __init__(self, root: str | Path) -> None:
        self.root = local_path(root, "--store").absolute()
        if self.exists:
            self._check_format()

    @property
    def exists(self) -> bool:
        """Returns whether the folder has been made a store."""
        return os.path.isfile(self.root / MARKER)

    def entry(self, stage: str, key: str) -> Entry:
        """Returns the entry with this key, whether or not it has been written."""
        return Entry(self.root / "entries" / stage / key)

    def find(self, stage: str, key: str) -> Entry | None:
        """Returns the entry with this key if it is there, even if it is damaged."""
        entry = self.entry(stage, key)
        return entry if os.path.isdir(entry.path) else None

    def entries(self, stage: str = "*") -> list[Entry]:
        """Returns all entries of one stage, or of every stage."""
        return [Entry(path) for path in self._folders(f"entries/{stage}")]

    def leftovers(self) -> list[Path]:
        """Returns the scratch folders of writes that are under way, or whose process was killed."""
        return self._folders("scratch")

    def prepare(self) -> None:
        """Creates the store if need be, and fails now if it cannot be written."""
        with self._scratch() as scratch:
            if not self.exists:
                (scratch / METADATA).write_text(json.dumps({"format": FORMAT}))
                (scratch / METADATA).replace(self.root / MARKER)

    def put(
        self, stage: str, key: str, contents: Contents, provenance: Mapping[str, Any], replace: bool = False
    ) -> None:
        """Adds an entry. One that is there and intact stays, unless `replace` is set."""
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
        """Returns the note on a topic. Notes only save work, so a missing or damaged one is empty."""
        try:
            note = dict(json.loads(self.note_path(topic).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):
            return {}
        return note if note.pop("seal", None) == digest(note) else {}

    def remember(self, topic: str, note: Mapping[str, Any]) -> None:
        """Stores the note on a topic."""
        if note == self.recall(topic):
            return
        # A read-only store can do without the note.
        with suppress(StoreError), self._scratch() as scratch:
            self.prepare()
            self.note_path(topic).parent.mkdir(exist_ok=True)
            (scratch / METADATA).write_text(json.dumps({**note, "seal": digest(note)}))
            (scratch / METADATA).replace(self.note_path(topic))

    def _folders(self, parent: str) -> list[Path]:
        return [path for path in sorted(self.root.glob(f"{parent}/{KEY_PATTERN}")) if not _is_foreign(path)]

    def note_path(self, topic: str) -> Path:
        """Returns where the note on a topic is kept."""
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
            stored_format = int(json.loads((self.root / MARKER).read_bytes())["format"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise StoreError(
                f"{self.root / MARKER} is unreadable. Delete that one file, and the next run that "
                "writes to the store restores it."
            ) from error
        if stored_format > FORMAT:
            raise StoreError(
                f"The store {self.root} has format {stored_format}, and this version reads up to "
                f"{FORMAT}. Upgrade moralpath."
            )


def written_files(folder: Path) -> list[Path]:
    """Returns the files that the store wrote in an entry. It goes by name, as the record may be lost."""
    return [path for path in _files(folder) if _WRITTEN.fullmatch(path.relative_to(folder).as_posix())]


def _files(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in _walk(folder) for name in names]


def _walk(folder: Path) -> list[tuple[str, list[str], list[str]]]:
    """Lists a folder from its leaves up. A link is not followed, since it leads to someone else's files."""
    return [] if os.path.islink(folder) else list(os.walk(folder, topdown=False))


def _is_foreign(folder: Path) -> bool:
    """Returns whether a folder holds only someone else's files, as it may after `gc`."""
    if os.path.isfile(folder / METADATA):
        return False
    return not os.path.isdir(folder) or (bool(_files(folder)) and not written_files(folder))


def delete_written(folder: Path) -> None:
    """Deletes an entry, and leaves whatever someone else put in its folder."""
    for path in written_files(folder):
        path.unlink(missing_ok=True)
    for parent, _, _ in _walk(folder):
        with suppress(OSError):
            Path(parent).rmdir()
