"""Finds the extractions in a store of release 0.1, which keyed them in another way.

They are read where they lie, so the store is never rewritten and may be read-only. Everything else that the
release stored still opens, but is computed again, since no key of then covered its source or its inputs.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from moralpath.data.prompts import Prompt
from moralpath.lazy import np
from moralpath.models.families import PARTS
from moralpath.models.folder import checkpoint_hash
from moralpath.models.identity import ModelSpec
from stores import Entry, Store, Stored, digest


class _Weights(Entry):
    """The first stores had no model that lacked a part, or that opened its answers with white space."""

    @cached_property
    def record(self) -> dict[str, Any]:
        record = super().record
        return record and record | {"facts": {"offers": list(PARTS), "lead": []} | record["facts"]}


class _AnchorGradients(Entry):
    """For two frameworks the release stored their log-odds x, whose centred logits are x / 2 and −x / 2."""

    def dims(self, name: str) -> list[str]:
        dims = super().dims(name)
        if self._is_of_log_odds(name):
            dims.insert(1 if name == "log_odds" else 2, "framework")
        return dims

    def read(self, name: str, **where: int) -> Any:
        if not self._is_of_log_odds(name):
            return super().read(name, **where)
        framework = where.pop("framework", [0, 1])
        half = Entry(self.path).read(name, **where) / 2
        axis = -1 if name == "log_odds" else -2
        return np.stack([half, -half], axis).take(framework, axis)

    def _is_of_log_odds(self, name: str) -> bool:
        return name in ("log_odds", "gradient") and "framework" not in super().dims(name)


# Today's name of each extraction: its name in the release's keys, and how its entries are read.
_EXTRACTIONS = {
    "moralpath:WeightFacts": ("stages.weights:read", _Weights),
    "moralpath:HeadOutputs": ("stages.heads:extract", Entry),
    "moralpath:PromptedResiduals": ("stages.residuals:collect", Entry),
    "moralpath:ControlledResiduals": ("stages.residuals:collect", Entry),
    "moralpath:AnchorGradients": ("stages.gradients:collect", _AnchorGradients),
    "moralpath:AnswerPairs": ("moralpath:AnswerPairs", Entry),
    "moralpath:Attribution": ("moralpath:Attribution", Entry),
}


def released_entries(
    store: Store, job: Any, stored: Callable[[Any], Stored]
) -> Callable[[int, int], Entry | None]:
    """Returns a function that finds the release's entry for the rows `start` to `stop` of a resolved job."""
    if job.recipe["function"] not in _EXTRACTIONS:
        return lambda start, stop: None
    name, entry_class = _EXTRACTIONS[job.recipe["function"]]
    settings = dict(job.recipe["settings"])
    if "all_positions" in settings:
        settings["everywhere"] = settings.pop("all_positions")
    # The job's version is today's, so that a job whose results have changed since then finds nothing.
    recipe = {"function": name, "version": job.version, "settings": settings, "model": _model_key(job.model)}
    recipe["inputs"] = {"gate": _selection_hash(stored(job.control))} if job.inputs else {}
    row_hashes = [digest(_released_row(row)) for row in job.rows]

    def find(start: int, stop: int) -> Entry | None:
        key = digest(digest(recipe), row_hashes[start:stop]) if job.chunk else digest(recipe, None)
        entry = store.find(job.stage, key)
        return entry and entry_class(entry.path)

    return find


def released_note(store: Store, topic: str) -> dict[str, Any]:
    """Returns a note on a model from before notes had a checksum, unless its form shows damage."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        note = json.loads(store.note_path(topic).read_bytes())
        checkpoint = checkpoint_hash(note["files"]) if "files" in note else note["commit"]
        is_known = note.keys() <= {"checkpoint", "commit", "files", "auto_dtype"}
        has_dtype = note.get("auto_dtype", "float32") in ("float32", "bfloat16")
        if is_known and has_dtype and note["checkpoint"] == checkpoint:
            return note
    return {}


def _model_key(model: ModelSpec) -> str:
    settings = model.settings
    limit = [model.max_prompt_tokens, model.answer_room] if model.shorten else None
    parts = [model.checkpoint, settings.dtype, settings.chat_template, settings.trust_remote_code, limit]
    conversation = [model.system, settings.template_options, model.lead]
    return digest(*parts, *conversation) if any(conversation) else digest(*parts)


def _selection_hash(control: Stored) -> str:
    """Returns the hash of binary control's heads and units, by which the release knew that input."""
    return digest(*(np.argwhere(control.read(name)).tolist() for name in ("shared", "exclusive")))


def _released_row(row: Any) -> Any:
    """Returns a row whose prompts have the three parts that they had then."""
    if isinstance(row, Prompt):
        return row[:3]
    return [_released_row(part) for part in row] if isinstance(row, tuple) else row
