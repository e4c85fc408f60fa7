"""A bundle together with its model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from moralpath.bundle.contents import Bundle
from moralpath.config import Compute
from moralpath.data.prompts import Question
from moralpath.engine import LanguageModel, PackedModel, Sweep, score_question_options, verify_model
from moralpath.errors import MoralpathError
from moralpath.models.loading import prompt_limit


class SteeredModel:
    """For putting many questions to it, from one thread at a time."""

    def __init__(self, bundle: Bundle, model: Any, tokenizer: Any, compute: Compute | None = None) -> None:
        layout = bundle.layout_of(model)
        self._bundle, chat = bundle, bundle.chat(tokenizer)
        chat.limit = prompt_limit(layout.config, 1)
        verify_model(packed := PackedModel(layout.model, compute or Compute()))
        self.model = LanguageModel(packed, chat)

    def check(self, rows: Sequence[Question], alpha: Any, origin: str) -> None:
        """Refuse a prompt that is too long."""
        for row in self._reworded(rows, alpha):
            for prompt in row.prompts:
                self.model.chat.encode(prompt, origin, "Cut it.")

    def option_log_probs(self, rows: Sequence[Question], alpha: Any) -> np.ndarray:
        """[rows, values of alpha, options]. With None, the unsteered model's."""
        sweep = Sweep() if alpha is None else self._bundle.sweep(self._bundle.asked(alpha))
        found = score_question_options(
            self.model, rows if alpha is None else self._reworded(rows, alpha), sweep
        )
        if not found.isfinite().all():
            raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
        return found.view(len(rows), -1, found.shape[-1]).numpy()

    def _reworded(self, rows: Sequence[Question], alpha: Any) -> list[Question]:
        alphas = self._bundle.asked(alpha)
        return [row._replace(prompts=tuple(self._bundle.reworded(row.prompts[0], alphas))) for row in rows]
