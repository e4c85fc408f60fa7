"""Hashes: of values, for keys, and of files, for checksums."""

import hashlib
import json
from pathlib import Path
from typing import Any

KEY_PATTERN = "[0-9a-f]" * 24


def digest(*values: Any) -> str:
    """A key for JSON-like values, which ignores the order of mappings."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
