"""A model and its chat together, which is what jobs and measurements work with."""

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath.data.prompts import Question
from moralpath.engine.packed_model import PackedModel
from moralpath.models.chat import Chat, Ids
from moralpath.models.loading import prompt_limit


@dataclass(frozen=True)
class LanguageModel:
    """Holds `chat`, which turns text into tokens, and `packed`, which runs the model on them."""

    packed: PackedModel
    chat: Chat

    @property
    def end_tokens(self) -> frozenset[int]:
        """Returns the tokens that end an answer, by the checkpoint or by the tokenizer."""
        declared = self.packed.layout.model.generation_config.eos_token_id
        tokens = declared if isinstance(declared, list) else [declared]
        return frozenset([*tokens, self.chat.tokenizer.eos_token_id]) - {None}

    def room_after(self, ids: Ids) -> int:
        """Returns how many more tokens the model's context holds."""
        return prompt_limit(self.packed.layout.config, 0) - len(ids)

    def encode(self, rows: Sequence[Question]) -> list[Ids]:
        """Returns the tokens of every prompt of every row."""
        return [self.chat.encode(prompt) for row in rows for prompt in row.prompts]
