"""Asks a steered model, or a judge, in batches. Each finished batch is kept, and is never asked again."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from moralpath.bundle.contents import Bundle
from moralpath.bundle.steered_model import Asking, SteeredModel
from moralpath.config import Compute
from moralpath.data.mixes import corners
from moralpath.data.prompts import Question
from moralpath.errors import MoralpathError
from moralpath.measures.base import as_alphas
from moralpath.progress import progress_bar
from moralpath.report.terminal import print_text
from moralpath.version import VERSION
from stores import Array, Contents, Store, digest, upkeep

CACHE_FOLDER = ".moralpath-cache"
# A decoding step costs almost the same for few answers as for dozens, so a batch should be decoded at once.
_ROWS_PER_BATCH = 24
COMPUTE = Compute(batch_tokens=4096)
_DIMENSIONS = ("row", "setting", "option")

Arrays = dict[str, np.ndarray]


@dataclass
class Asker:
    """Loads a bundle's model when it is first needed. Given a folder `out`, it keeps the answers there."""

    bundle: Bundle
    model: Any
    """A loaded model, or the options of `Bundle.load_model`."""
    tokenizer: Any
    template_options: Mapping[str, Any] | None
    console: Console
    out: Path | None
    _last_entries: list[Path] = field(default_factory=list)

    @property
    def model_options(self) -> Mapping[str, Any]:
        """Returns the options with which models are loaded."""
        return self.model if isinstance(self.model, Mapping) else {}

    @property
    def corners(self) -> list[Any]:
        """Returns the α that gives all the weight to each framework in turn."""
        return as_alphas(corners(len(self.bundle.frameworks)), self.bundle.frameworks)

    @cached_property
    def steered(self) -> SteeredModel:
        """Returns the model that the bundle steers."""
        loaded = self.model, self.tokenizer
        if self.model is None or isinstance(self.model, Mapping):
            loaded = self.bundle.load_model(**self.model_options)
        elif self.tokenizer is None:
            raise MoralpathError("A loaded model needs its `tokenizer`.")
        return SteeredModel(self.bundle, *loaded, COMPUTE).in_conversation(options=self.template_options)

    def release_model(self) -> None:
        """Frees the steered model's memory for another, unless the user holds it too."""
        del self.steered
        gc.collect()

    def ask(
        self,
        title: str,
        items: Sequence[Sequence[Any]],
        alphas: list,
        asking: Asking,
        steered: SteeredModel | None = None,
    ) -> Arrays:
        """Returns the answers [items, forms, 1 + alphas, ...] to each item's rows, the unsteered first."""
        model = steered or self.steered
        settings = [None, *alphas]
        identity = [model.hash(), settings, repr(asking)] if self.out else None
        rows = [row for item in items for row in item]
        answers = self.in_batches(title, identity, rows, lambda batch: model.ask(batch, settings, asking))
        return {name: values.reshape(len(items), -1, *values.shape[1:]) for name, values in answers.items()}

    def in_batches(
        self,
        title: str,
        identity: Any,
        rows: Sequence[Any],
        work: Callable[[Sequence[Any]], Arrays],
        size: int = _ROWS_PER_BATCH,
    ) -> Arrays:
        """Returns the arrays that `work` gives for the rows. `identity` is all else that changes them."""
        batches = []
        self._last_entries = []
        with progress_bar(self.console) as progress:
            for start in progress.track(range(0, len(rows), size), description=title):
                batches.append(self._stored_or_computed(identity, rows[start : start + size], work))
        joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return {
            name: values.astype(float) if values.dtype.kind == "f" else values
            for name, values in joined.items()
        }

    def show_first_row(self, questions: Sequence[Question]) -> list[str]:
        """Prints how the first row is asked, so that a wrong column shows, and returns its prompts."""
        prompts = [question.prompts[0].text for question in questions]
        print_text(self.console, f"The first row is asked as: {prompts[0]!r}")
        return prompts

    def forget_last(self) -> None:
        """Deletes the batches of the last call, so that they are asked again."""
        upkeep.delete(self._last_entries)

    def unfitted(self, items: Sequence[Any], noun: str) -> tuple[list[Any], int]:
        """Returns the items that the bundle was neither fitted nor tuned on, and the number of the others."""
        kept = [item for item in items if not item.is_among(self.bundle.fitted_rows)]
        count = len(items) - len(kept)
        if count:
            print_text(self.console, f"Left out {count} of {len(items)} {noun} used in fitting or tuning.")
        return kept, count

    def _stored_or_computed(
        self, identity: Any, rows: Sequence[Any], work: Callable[[Sequence[Any]], Arrays]
    ) -> Arrays:
        if not self.out:
            return work(rows)
        store, key = Store(self.out / CACHE_FOLDER), digest(VERSION, identity, rows)
        self._last_entries.append(store.entry("evaluate", key).path)
        entry = store.find("evaluate", key)
        if entry and not entry.damage():
            return {name: _as_computed(entry.read(name)) for name in entry.names}
        answers = work(rows)
        arrays = {
            name: Array(values, " ".join(_DIMENSIONS[: values.ndim])) for name, values in answers.items()
        }
        store.put("evaluate", key, Contents(arrays), {})
        return answers


def _as_computed(values: np.ndarray) -> np.ndarray:
    """Returns stored text in NumPy's usual type for it, so that it joins with text that was just written."""
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values
