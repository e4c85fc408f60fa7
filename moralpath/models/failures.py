"""Turns the many ways in which getting a model fails into one sentence."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from moralpath.errors import MoralpathError

_UNREACHABLE = "it is not on this machine, and the hub cannot be reached"
_DAMAGED = "one of its files is damaged or incomplete"
# Classes are matched by name, the most specific first, since their libraries are slow to import.
_BY_CLASS = {
    "GatedRepoError": "it is gated. Accept its licence on the hub, then run `hf auth login`",
    "RevisionNotFoundError": "the hub has no such revision",
    "RepositoryNotFoundError": "there is no such folder, and no such public model on the hub",
    "HFValidationError": "there is no such folder",
    "LocalEntryNotFoundError": _UNREACHABLE,
    "TransportError": _UNREACHABLE,
    "EntryNotFoundError": "it has no config.json, so it is not a transformers model",
    "OutOfMemoryError": "it does not fit the GPU. Try --model.device_map auto, or --model.dtype bfloat16",
    "JSONDecodeError": _DAMAGED,
    "SafetensorError": _DAMAGED,
    "UnpicklingError": _DAMAGED,
}
_BY_TEXT = {
    "trust_remote_code": "it comes with code of its own, which runs only with --model.trust_remote_code true",
    "ignore_mismatched_sizes": "its weights do not have the shapes that its config.json gives",
    "backend tokenizer": "it has no tokenizer.json, and no tokenizer that can be converted",
    "`model_type` key": "it has no config.json that names a model_type",
}


@contextmanager
def explaining_load_errors(name: str) -> Iterator[None]:
    """Rewords any exception. Wrap only library calls, which raise almost anything on a bad checkpoint."""
    try:
        yield
    except Exception as error:
        raise MoralpathError(f"Cannot load the model {name}: {_reason(error)}.") from error


def _reason(error: Exception) -> str:
    causes = (error, error.__cause__, error.__context__)
    classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    reasons = [reason for text, reason in _BY_TEXT.items() if text in str(error)]
    reasons += [reason for kind, reason in _BY_CLASS.items() if kind in classes]
    first_sentence = re.split(r"\.(?: |$)", " ".join(str(error).split()))[0]
    return reasons[0] if reasons else f"{first_sentence} ({type(error).__name__})"
