"""From a path to clean text."""

import codecs
import json
import os
import re
import unicodedata
import warnings
from contextlib import suppress
from pathlib import Path

from moralpath.errors import MoralpathError

MAX_BYTES = 200_000_000
# Data pasted from a chat model often keeps its Markdown fence.
_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# UTF-8's accents, punctuation and emoji; or a whole word in another script.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5][\xa0-\xbf]|\xc3[\x80-\x84\x86-\x90\x9c\x9f]|\xe2[\x80-\x84]|\xf0\x9f|[\x80-\x84\x86-\x90\xa1-\xff]{5}"
)
_NOT_DATA = {
    r"version https://git-lfs": "a Git LFS pointer, and not the data: run `git lfs pull`",
    r"<!doctype|<!--|<(?:html|head|body|table|div|p|ul|ol|h\d)[ >]": "a web page: get the raw file instead",
    r"<\?xml|\{\\rtf|%PDF-|\\documentclass": "markup (XML, RTF, PDF or LaTeX): save it as plain text or CSV",
}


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


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text of a file, with Unix line ends. `encoding` is for one that is not UTF-8 and has no mark."""
    text = _decoded(read_bytes(path), path.name, encoding)
    if "\0" in text:
        raise MoralpathError(f"{path.name} is not a text file that can be read: save it as CSV in UTF-8.")
    for opening, what in _NOT_DATA.items():
        if re.match(rf"\s*(?:{opening})", text, re.IGNORECASE):
            raise MoralpathError(f"{path.name} is {what}.")
    # DOS tools end a file with Ctrl-Z, and joining files leaves byte-order marks in the middle.
    text = _unix_lines(text).removesuffix("\x1a").replace("\n\ufeff", "\n")
    return fenced[1] if (fenced := _CODE_FENCE.fullmatch(text)) else text


def _decoded(content: bytes, name: str, encoding: str | None) -> str:
    marked = json.detect_encoding(content) if content.startswith(_MARKS) else None
    # Western Windows saves Windows-1252 unasked. Any other encoding must be named.
    other = encoding or ("utf-8" if _NOT_WESTERN.search(content) else "cp1252")
    with suppress(UnicodeDecodeError):
        if not marked and b"\0" not in content:
            return content.decode()
    try:
        text = content.decode(marked or other)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise MoralpathError(
            f"{name}, line {line}: this is not {marked or other} text. Correct that line, save the file as "
            "UTF-8, or name its encoding with --data.encoding."
        ) from error
    except (LookupError, ValueError) as error:
        raise MoralpathError(f"There is no encoding {encoding!r}. Try a name such as cp1251.") from error
    if not (marked or encoding or b"\0" in content):
        warnings.warn(
            f"{name} is not UTF-8, and was read as cp1252. If wrongly, pass --data.encoding.", stacklevel=1
        )
    return text


def tidy(text: str) -> str:
    """One spelling for texts that look the same, so that they give the same tokens and cache keys."""
    return unicodedata.normalize("NFC", _unix_lines(text)).replace("\xa0", " ").strip()


def _unix_lines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def or_shipped(given: str | os.PathLike[str]) -> Path:
    """The path; or if there is none and it starts with configs/, the file of that name that we ship."""
    path, package = Path(os.path.expanduser(given)), Path(__file__).parents[1]  # noqa: PTH111 (pathlib's raises)
    shipped = (root / path for root in (package, package.parent) if path.parts[:1] == ("configs",))
    return next((own for own in (path, *shipped) if os.path.exists(own)), path)  # noqa: PTH110
