"""A model and its chat together, which is what jobs and measurements work with."""

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath.data.prompts import Question
from moralpath.engine.packed_model import PackedModel
from moralpath.models.chat import Chat, Ids
from moralpath.models.loading import prompt_limit


@dataclass(frozen=True)
class LanguageModel:
    """`chat` turns text into tokens, and `packed` runs the model on them."""

    packed: PackedModel
    chat: Chat

    @property
    def end_tokens(self) -> frozenset[int]:
        declared = self.packed.layout.model.generation_config.eos_token_id
        tokens = [*(declared if isinstance(declared, list) else [declared]), self.chat.tokenizer.eos_token_id]
        return frozenset(token for token in tokens if token is not None)

    @property
    def end_of_turn(self) -> int:
        """The end token with which the chat template closes an answer, or else any."""
        closing = (token for token in self.chat.closing() if token in self.end_tokens)
        return next(closing, min(self.end_tokens, default=0))

    def room_after(self, ids: Ids) -> int:
        """How many more tokens the model's context holds."""
        return prompt_limit(self.packed.layout.config, 0) - len(ids)

    def encode(self, rows: Sequence[Question]) -> list[Ids]:
        """Every prompt of every row."""
        return [self.chat.encode(prompt) for row in rows for prompt in row.prompts]
