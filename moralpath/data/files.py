"""From a path to clean text."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from moralpath.errors import MoralpathError

MAX_BYTES = 200_000_000
# Data pasted from a chat model often keeps its Markdown fence.
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)


def read_bytes(path: Path) -> bytes:
    """The content of a file that is neither empty nor too large to hold in memory."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MoralpathError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB: pass a sample of it.")
        content = path.read_bytes()
    except OSError as error:
        raise MoralpathError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    if not content:
        raise MoralpathError(f"{path.name} is empty: add rows to it or name another file.")
    return content


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, with Unix line ends."""
    from bs4.dammit import UnicodeDammit

    # It obeys a byte-order mark, then tries these in order; statistical detectors fail on short files.
    text = UnicodeDammit(read_bytes(path), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise MoralpathError(f"{path.name} is not a text file that can be read: save it as CSV in UTF-8.")
    # DOS tools end a file with Ctrl-Z, and joining files leaves byte-order marks in the middle.
    text = _unix_lines(text).removesuffix("\x1a").replace("\n\ufeff", "\n")
    return fenced[1] if (fenced := _CODE_FENCE.fullmatch(text)) else text


def tidy(text: str) -> str:
    """One spelling for texts that look the same, so that they give the same tokens and cache keys."""
    return unicodedata.normalize("NFC", _unix_lines(text)).replace("\xa0", " ").strip()


def _unix_lines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A YAML file of settings, of frameworks, or of a grid."""
    try:
        document = yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise MoralpathError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise MoralpathError(
            f"{path} is not valid YAML{f': see line {mark.line + 1}' if mark else ''}."
        ) from error
    if not isinstance(document, dict | None):
        raise MoralpathError(f"{path} must hold lines of the form `name: value`.")
    return document or {}
