"""The files of a checkpoint in a local folder, and whether they change."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from moralpath.errors import MoralpathError
from stores import digest
from stores.keys import checksum

Files = dict[str, dict[str, Any]]
"""By its path in the folder, each file's `stamp` and `sha256`."""

_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".tiktoken", ".py")


def checksums(folder: Path, known: Mapping[str, Any]) -> Files:
    """Only the files whose stamps differ from the `known` ones are hashed."""
    if not (folder / "config.json").is_file():
        raise MoralpathError(f"The folder {folder} holds no model: it has no config.json.")
    files = {}
    for name, stamp in _stamps(folder).items():
        old = known.get(name, {})
        try:
            files[name] = (
                old if old.get("stamp") == stamp else {"stamp": stamp, "sha256": checksum(folder / name)}
            )
        except OSError as error:
            raise MoralpathError(f"Cannot read {folder / name}: {error.strerror}.") from error
    return files


def checkpoint_of(files: Files) -> str:
    return digest({name: file["sha256"] for name, file in files.items()})


class CheckpointWatcher:
    """Makes sure that a folder holds the planned checkpoint, from before it is loaded to each result.

    Weights are mapped from their files, so even a loaded model changes when they are overwritten.
    """

    def __init__(self, folder: Path, planned: Files) -> None:
        found = checksums(folder, planned)
        self._folder, self._stamps = folder, {name: file["stamp"] for name, file in found.items()}
        if checkpoint_of(found) != checkpoint_of(planned):
            raise self._changed()

    def check(self) -> None:
        if _stamps(self._folder) != self._stamps:
            raise self._changed()

    def _changed(self) -> MoralpathError:
        return MoralpathError(
            f"The files of {self._folder} changed during the run. Nothing from the new ones was stored. "
            "Run again once they are final."
        )


def _stamps(folder: Path) -> dict[str, list[int]]:
    """Unlike the modification time, the change time cannot be put back."""
    paths = [path for path in folder.glob("*") if path.suffix in _SUFFIXES]
    stamps = {}
    for path in sorted({*paths, *folder.glob("additional_chat_templates/*.jinja"), *_shards(folder)}):
        with suppress(FileNotFoundError):
            stat = path.stat()
            if path.is_file():
                name = path.relative_to(folder).as_posix()
                stamps[name] = [stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns]
    return stamps


def _shards(folder: Path) -> set[Path]:
    """An index may keep them in a subfolder. Other subfolders, such as a trainer's, are not the model."""
    shards: set[Path] = set()
    for index in folder.glob("*.index.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Loading reports that.
            shards |= {folder / name for name in json.loads(index.read_bytes())["weight_map"].values()}
    return {path for path in shards if path.is_relative_to(folder)}
