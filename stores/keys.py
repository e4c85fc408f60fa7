"""Hashes values into keys, and files into checksums."""

import hashlib
import json
from pathlib import Path
from typing import Any

KEY_PATTERN = "[0-9a-f]" * 24


def digest(*values: Any) -> str:
    """Returns a key for values that JSON can hold. The order of a mapping makes no difference."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def checksum(path: Path) -> str:
    """Returns the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
