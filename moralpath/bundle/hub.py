"""Finds a bundle's file, on this machine or on the Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path

from moralpath.data.files import or_shipped
from moralpath.errors import MoralpathError

FILE_ON_HUB = "steering.h5"
_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>.+?))?/?")
# Classes are matched by name, the most specific first, since their library is slow to import.
_REASONS = {
    "GatedRepoError": "it is gated. Accept its terms on the hub, then run `hf auth login`",
    "RevisionNotFoundError": "it has no such revision",
    "RepositoryNotFoundError": "there is no such repository, or it needs `hf auth login`",
    "LocalEntryNotFoundError": "it is not on this machine, and the hub cannot be reached",
    "EntryNotFoundError": f"it has no file {FILE_ON_HUB}",
    "TransportError": "the hub cannot be reached",
}


def local_file(source: str | PathLike[str]) -> Path:
    """Returns a path as it is, or downloads `hf://owner/name` or `hf://owner/name@revision`."""
    text = fspath(source)
    if not text.startswith("hf://"):
        return or_shipped(text)
    address = _ADDRESS.fullmatch(text)
    if not address:
        raise MoralpathError(f"A bundle on the hub is written hf://owner/name[@revision], and not {text}.")
    from huggingface_hub import hf_hub_download

    with explaining_hub_errors(f"Cannot get {text}"):
        return Path(hf_hub_download(address["repo"], FILE_ON_HUB, revision=address["revision"]))


def short_name(source: str) -> str:
    """Returns a file's name without its suffix, or a repository's name without its owner."""
    address = _ADDRESS.fullmatch(source)
    return address["repo"].partition("/")[2] if address else Path(source).stem


@contextmanager
def explaining_hub_errors(failure: str) -> Iterator[None]:
    """Rewords any exception. Wrap only calls of huggingface_hub, whose errors have no common class."""
    try:
        yield
    except Exception as error:
        classes = {kind.__name__ for kind in type(error).__mro__}
        reasons = [reason for kind, reason in _REASONS.items() if kind in classes]
        reason = reasons[0] if reasons else " ".join(str(error).split()).rstrip(".")
        raise MoralpathError(f"{failure}: {reason:.400}.") from error
