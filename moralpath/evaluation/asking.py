"""Puts items to a steered model in batches, and keeps each finished batch until the evaluation ends."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console

from moralpath.bundle.steered_model import SteeredModel
from moralpath.data.prompts import Question
from moralpath.evaluation.items import Item
from moralpath.pipeline import Array, Contents
from moralpath.progress import progress_bar
from moralpath.version import VERSION
from stores import Store, digest, upkeep

_ITEMS_PER_BATCH = 8
_PROGRESS_FOLDER = ".progress"


class Asker:
    """Asks items unsteered and at each of the `alphas`. Given a folder `out`, it resumes after a stop."""

    def __init__(self, model: SteeredModel, alphas: list, console: Console, out: Path | None) -> None:
        self._model = model
        self._alphas = alphas
        self._console = console
        self._store = Store(out / _PROGRESS_FOLDER) if out else None
        self._setting = [VERSION, model.hash(), alphas] if out else None
        self._used_keys: list[str] = []

    def ask(self, items: Sequence[Item], title: str) -> np.ndarray:
        """Returns log-probabilities [items, forms, 1 + alphas, 2], with the unsteered model first."""
        batches = []
        with progress_bar(self._console) as progress:
            for start in progress.track(range(0, len(items), _ITEMS_PER_BATCH), description=title):
                rows = [row for item in items[start : start + _ITEMS_PER_BATCH] for row in item.questions]
                batches.append(self._stored_or_scored(rows))
        return np.concatenate(batches, dtype=float).reshape(len(items), -1, 1 + len(self._alphas), 2)

    def finish(self) -> None:
        """Deletes the batches that it kept, once the results are written."""
        if self._store:
            upkeep.delete(self._store.entry("evaluate", key).path for key in self._used_keys)
            if not self._store.entries():  # Another evaluation may have been stopped here.
                shutil.rmtree(self._store.root, ignore_errors=True)

    def _stored_or_scored(self, rows: Sequence[Question]) -> np.ndarray:
        key = digest(self._setting, rows)
        self._used_keys.append(key)
        entry = self._store.find("evaluate", key) if self._store else None
        if entry and not entry.damage():
            return entry.read("value")
        log_probs = np.hstack([self._model.option_log_probs(rows, alphas) for alphas in (None, self._alphas)])
        if self._store:
            self._store.put("evaluate", key, Contents({"value": Array(log_probs, "row setting option")}), {})
        return log_probs
