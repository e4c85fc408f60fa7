"""Reads a file as bytes or as text."""

import codecs
import math
import os
import re
import unicodedata
import warnings
from pathlib import Path

import charset_normalizer

from moralpath.errors import MoralpathError

MAX_BYTES = 200_000_000
# Read as cp1252, another alphabet gives long runs of accented letters, and damaged UTF-8 gives "Ã©" or "â€™".
_NOT_WESTERN = re.compile("[À-ÿ]{4}|Ã[\xa1-\xaa\xac-\xba\xbc-\xbf]|â€")
# How a file begins that would otherwise be read as lines of text, and what it is.
_NOT_DATA = {
    r"version https://git-lfs": "a Git LFS pointer, and not the data: run `git lfs pull`",
    r"<!doctype|<!--|<(?:html|head|body|table|div|p|ul|ol|h\d)[ >]": "a web page: get the raw file instead",
    r"<\?xml|\{\\rtf|%PDF-|\\documentclass": "markup (XML, RTF, PDF or LaTeX): save it as plain text or CSV",
}


def read_bytes(path: Path) -> bytes:
    """Returns the content of a file, and refuses one that is empty or too large to hold in memory."""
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
    """Returns a file's text with Unix line ends. `encoding` replaces cp1252 for files that are not UTF."""
    try:
        candidates = ["utf_8", "utf_16", "utf_32", codecs.lookup(encoding or "cp1252").name]
    except (LookupError, ValueError) as error:
        raise MoralpathError(f"There is no encoding {encoding!r}. Try a name such as cp1251.") from error
    # Scoring how natural the text looks misreads some valid UTF-8, so the options turn it off.
    decoded = charset_normalizer.from_bytes(
        read_bytes(path),
        cp_isolation=candidates,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise MoralpathError(
            f"{path.name} is not a text file that can be read: save it as CSV in UTF-8, or name its "
            "encoding with --data.encoding."
        )
    # DOS tools end a file with Ctrl-Z, and joining files leaves byte-order marks in the middle.
    text = _unix_line_ends(str(decoded)).removesuffix("\x1a").replace("\n\ufeff", "\n")
    if decoded.encoding == "cp1252" and not encoding:
        if _NOT_WESTERN.search(text):
            raise MoralpathError(
                f"{path.name} is not valid UTF-8, and makes no sense as cp1252. Save it as UTF-8, or name "
                "its encoding with --data.encoding."
            )
        sample = " ".join([word for word in text.split() if not word.isascii()][:3])
        message = f"{path.name} is not UTF-8, and was read as cp1252, which gives {sample!r:.60}."
        warnings.warn(f"{message} If that is wrong, pass --data.encoding.", stacklevel=1)
    for opening, description in _NOT_DATA.items():
        if re.match(rf"\s*(?:{opening})", text, re.IGNORECASE):
            raise MoralpathError(f"{path.name} is {description}.")
    return re.sub(r"\A```\w*(\n.*\n)```\s*\Z", r"\1", text, flags=re.DOTALL)  # Chat models fence their data.


def tidy(text: str) -> str:
    """Returns one spelling for texts that look the same, so that they give the same tokens and keys."""
    return unicodedata.normalize("NFC", _unix_line_ends(text)).replace("\xa0", " ").strip()


def _unix_line_ends(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def or_shipped(name: str | os.PathLike[str]) -> Path:
    """Returns the path, or for a missing one under configs/ or examples/ the package's file of that name."""
    # pathlib raises for an unknown "~user" and for a very long name, and os.path does not.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if path.parts[:1] not in (("configs",), ("examples",)):
        return path
    package = Path(__file__).parents[1]
    return next(filter(os.path.exists, [path, package / path, package.parent / path]), path)
