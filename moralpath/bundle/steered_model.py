"""Puts questions to a model that a bundle steers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from moralpath.bundle.contents import Bundle
from moralpath.config import Compute
from moralpath.config.inputs import Model
from moralpath.data.prompts import Question
from moralpath.engine import LanguageModel, PackedModel, Sweep, score_question_options, verify_model
from moralpath.errors import MoralpathError
from moralpath.models.identity import InMemoryModel, identify_in_memory
from moralpath.models.loading import prompt_limit
from stores import digest


class SteeredModel:
    """Holds a bundle together with its model. Use it from one thread at a time."""

    def __init__(self, bundle: Bundle, model: Any, tokenizer: Any, compute: Compute | None = None) -> None:
        self._bundle = bundle
        layout = bundle.layout_of(model)
        chat = bundle.chat(tokenizer)
        chat.limit = prompt_limit(layout.config, 1)
        self.model = LanguageModel(PackedModel(layout.model, compute or Compute()), chat)
        verify_model(self.model.packed)

    def hash(self) -> str:
        """Returns a hash of the bundle, the tokenizer and the model's weights as they are now."""
        loaded = InMemoryModel(self.model.packed.original, self.model.chat.tokenizer)
        return digest(self._bundle.hash, identify_in_memory(Model(), loaded).checkpoint)

    def check(self, rows: Sequence[Question], alpha: Any, origin: str) -> None:
        """Raises an error that names `origin` if a prompt is too long."""
        for row in self._reworded(rows, alpha):
            for prompt in row.prompts:
                self.model.chat.encode(prompt, origin, "Cut it.")

    def option_log_probs(self, rows: Sequence[Question], alpha: Any) -> np.ndarray:
        """Returns log-probabilities of shape [rows, alphas, options]. None asks the unsteered model."""
        sweep = Sweep()
        if alpha is not None:
            sweep = self._bundle.sweep(self._bundle.asked(alpha))
            rows = self._reworded(rows, alpha)
        log_probs = score_question_options(self.model, rows, sweep)
        if not log_probs.isfinite().all():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        return log_probs.view(len(rows), -1, log_probs.shape[-1]).numpy()

    def _reworded(self, rows: Sequence[Question], alpha: Any) -> list[Question]:
        mixes = self._bundle.asked(alpha)
        return [row._replace(prompts=tuple(self._bundle.reworded(row.prompts[0], mixes))) for row in rows]
