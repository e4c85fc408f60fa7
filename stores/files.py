"""Checks where the user wants to write, and writes files whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stores.errors import StoreError


def local_path(given: str | os.PathLike[str], option: str) -> Path:
    """Returns the path that the user gave for an option, and refuses one that cannot have been meant."""
    text = os.fspath(given)
    if not text.strip():  # An unset shell variable gives this, and it would mean the current folder.
        raise StoreError(f"{option} is empty.")
    if re.match(r"[A-Za-z][\w+.-]+:/", text):
        raise StoreError(
            f"{option} must be a path on this machine, and not the address {text}. Mount it first."
        )
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise StoreError(f"{option} {text} is in no known user's home.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` once the block has succeeded."""
    # A process id would not do, as it repeats among the nodes and containers that share a folder.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_file(path: Path, data: str | bytes) -> None:
    """Writes text or bytes, so that the file is whole or is left as it was."""
    with replacing(path) as draft:
        draft.write_bytes(data.encode() if isinstance(data, str) else data)
