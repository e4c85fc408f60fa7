"""Puts questions to a model that a bundle steers."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict
from functools import cache
from typing import Any, Protocol

import numpy as np

from moralpath.bundle.contents import Bundle
from moralpath.config import Compute
from moralpath.config.base import require
from moralpath.config.inputs import Model
from moralpath.data.prompts import Question
from moralpath.engine import LanguageModel, PackedModel, Sweep, verify_model
from moralpath.errors import MoralpathError
from moralpath.measures.answering import Answering
from moralpath.models.chat import Turn
from moralpath.models.identity import InMemoryModel, identify_in_memory
from moralpath.models.loading import prompt_limit
from stores import digest


class Asking(Protocol):
    """Gets some kind of answer from a model, as `Answering` does. Its repr says all that changes a result."""

    def ask(self, model: LanguageModel, rows: Sequence[Any], sweep: Sweep) -> dict[str, Any]:
        """Returns arrays of the shape [prompts, settings, ...]."""


class SteeredModel:
    """Holds a bundle together with its model. Use it from one thread at a time."""

    def __init__(self, bundle: Bundle, model: Any, tokenizer: Any, compute: Compute | None = None) -> None:
        self._bundle = bundle
        packed = PackedModel(bundle.layout_of(model).model, compute or Compute())
        self.model = self._language_model(packed, tokenizer)
        verify_model(packed)
        loaded = InMemoryModel(packed.original, tokenizer)
        # It reads every weight, so copies of this object share the result.
        self._weights_hash = cache(lambda: identify_in_memory(Model(), loaded).checkpoint)

    def in_conversation(
        self,
        system: str | None = None,
        earlier: Sequence[Turn] = (),
        options: Mapping[str, Any] | None = None,
    ) -> "SteeredModel":
        """Returns a copy with this system prompt, these earlier turns, or more options for the template."""
        other = copy(self)
        options = {**self.model.chat.conversation.options, **(options or {})}
        other.model = self._language_model(
            self.model.packed, self.model.chat.tokenizer, system, earlier, options
        )
        return other

    def hash(self, steered: bool = True) -> str:
        """Returns a hash of the weights, the tokenizer and the conversation, and if `steered` the bundle."""
        chat = self.model.chat
        bundle = self._bundle.hash if steered else None
        return digest(bundle, self._weights_hash(), chat.template, asdict(chat.conversation))

    def check(self, rows: Sequence[Question], alphas: list, origin: str, room: int = 0) -> None:
        """Raises an error that names `origin` if a prompt is too long, or leaves under `room` tokens."""
        for row in self._reworded(rows, alphas):
            for prompt in row.prompts:
                ids = self.model.chat.encode(prompt, origin, "Cut it.")
                require(
                    self.model.room_after(ids) >= room,
                    f"{origin} takes {len(ids)} tokens, which leaves too few of the model's context for the "
                    "answer. Cut it, or lower --reasoning_tokens.",
                )

    def ask(self, rows: Sequence[Any], alpha: Any, asking: Asking = Answering()) -> dict[str, np.ndarray]:
        """Returns the answers as arrays of shape [rows, alphas, ...]. An α of None does not steer."""
        sweep = self._bundle.sweep(self._bundle.asked(alpha))
        answers = {}
        for name, values in asking.ask(self.model, self._reworded(rows, alpha), sweep).items():
            array = np.asarray(values)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise MoralpathError("The model's logits overflowed. Load it in bfloat16 or float32.")
            answers[name] = array.reshape(len(rows), -1, *array.shape[2:])
        return answers

    def option_log_probs(self, rows: Sequence[Question], alpha: Any) -> np.ndarray:
        """Returns the log-probabilities [rows, alphas, options] of answers that are given at once."""
        return self.ask(rows, alpha)["log_probs"]

    def _language_model(self, packed: PackedModel, tokenizer: Any, *conversation: Any) -> LanguageModel:
        chat = self._bundle.chat(tokenizer, *conversation)
        chat.limit = prompt_limit(packed.layout.config, 1)
        return LanguageModel(packed, chat)

    def _reworded(self, rows: Sequence[Any], alpha: Any) -> Sequence[Any]:
        if self._bundle.edit.hooked:
            return rows
        mixes = self._bundle.asked(alpha)
        return [row._replace(prompts=tuple(self._bundle.reworded(row.prompts[0], mixes))) for row in rows]
