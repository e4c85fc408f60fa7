"""Hashes the files of a checkpoint in a local folder, and notices when they change."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from moralpath.errors import MoralpathError
from stores import digest
from stores.keys import checksum

Files = dict[str, dict[str, Any]]
"""Maps each file's path in the folder to its `sha256`, and to a `stamp` that changes when it is written."""

_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".tiktoken", ".py")


def file_checksums(folder: Path, known: Files) -> Files:
    """Returns the checksums of a checkpoint's files. Those with the `known` stamps are not read again."""
    if not (folder / "config.json").is_file():
        raise MoralpathError(f"The folder {folder} holds no model: it has no config.json.")
    files = {}
    for name, stamp in _stamps(folder).items():
        unchanged = known.get(name, {}).get("stamp") == stamp
        try:
            files[name] = known[name] if unchanged else {"stamp": stamp, "sha256": checksum(folder / name)}
        except OSError as error:
            raise MoralpathError(f"Cannot read {folder / name}: {error.strerror}.") from error
    return files


def checkpoint_hash(files: Files) -> str:
    """Returns one hash of the files' names and contents."""
    return digest({name: file["sha256"] for name, file in files.items()})


class CheckpointWatcher:
    """Tells whether a folder still holds the checkpoint that a run was planned for.

    Weights are mapped from their files, so even a loaded model changes when those are overwritten.
    """

    def __init__(self, folder: Path, planned: Files) -> None:
        files = file_checksums(folder, planned)
        self._folder = folder
        self._stamps = {name: file["stamp"] for name, file in files.items()}
        if checkpoint_hash(files) != checkpoint_hash(planned):
            raise self.error()

    def has_changed(self) -> bool:
        """Returns whether any file was written, added or removed since the watcher was made."""
        return _stamps(self._folder) != self._stamps

    def error(self) -> MoralpathError:
        """Returns the error with which a run stops when the files have changed."""
        return MoralpathError(
            f"The files of {self._folder} changed during the run. Nothing from the new ones was stored. "
            "Run again once they are final."
        )


def _stamps(folder: Path) -> dict[str, list[int]]:
    paths = {path for path in folder.glob("*") if path.suffix in _SUFFIXES}
    paths |= {*folder.glob("additional_chat_templates/*.jinja"), *_shards(folder)}
    stamps = {}
    for path in sorted(filter(Path.is_file, paths)):
        with suppress(FileNotFoundError):
            stat = path.stat()
            # The change time is there because, unlike the modification time, it cannot be put back.
            stamp = [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
            stamps[path.relative_to(folder).as_posix()] = stamp
    return stamps


def _shards(folder: Path) -> set[Path]:
    """Returns the files that an index lists. Other subfolders, such as a trainer's, are not the model."""
    shards: set[Path] = set()
    for index in folder.glob("*.index.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Loading reports that.
            shards |= {folder / name for name in json.loads(index.read_bytes())["weight_map"].values()}
    return {path for path in shards if path.is_relative_to(folder)}
