"""Prompts and answers as tokens, through the model's chat template."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Any

from moralpath.data.prompts import Prompt
from moralpath.errors import MoralpathError

Ids = tuple[int, ...]

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ 'USER: ' + message.content + '\n' if message.role == 'user' else 'ASSISTANT: ' + message.content }}"
    "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt else '' }}"
)
# A template that states today's date would change every result daily.
_TODAY = date(2025, 1, 1)
_MARK = "MORALPATH"


class Chat:
    def __init__(
        self, tokenizer: Any, template: str | None = None, limit: int | None = None, shorten: bool = False
    ) -> None:
        self.tokenizer, self.limit, self.shorten = tokenizer, limit, shorten
        self.template = template or (None if tokenizer.chat_template else PLAIN_TEMPLATE)
        self._control_tokens = [
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        ]

    def render(self, message: str, answer: str | None = None) -> str:
        turns = [("user", message)] + ([("assistant", answer)] if answer else [])
        return self.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            chat_template=self.template,
            tokenize=False,
            add_generation_prompt=answer is None,
            enable_thinking=False,
            strftime_now=_TODAY.strftime,
        )

    def encode(self, prompt: Prompt, origin: str = "A prompt") -> Ids:
        """The prompt's tokens, up to where the answer starts."""
        ids = self._encode_message(prompt.text)
        if self.limit is None or len(ids) <= self.limit:
            return ids
        body = self.tokenizer(prompt.body, add_special_tokens=False, return_offsets_mapping=True)
        kept = len(body.input_ids)
        while self.shorten and (kept := kept - (len(ids) - self.limit)) > 0:
            ids = self._encode_message(
                prompt.before + prompt.body[: body.offset_mapping[kept][0]] + prompt.after
            )
            if len(ids) <= self.limit:
                return ids
        cure = (
            "Its instruction alone is too long."
            if self.shorten
            else "Cut it, or pass --data.overlong shorten."
        )
        raise MoralpathError(f"{origin} takes {len(ids)} tokens, and the limit is {self.limit}. {cure}")

    def answer(self, text: str) -> Ids:
        """The tokens of an answer that begins with `text`. Alone, a fragment may tokenise differently."""
        if not text:
            return ()
        context = self.render(_MARK)
        before, after = self._ids(context), self._ids(context + self._gap + text)
        if after[: len(before)] != before:
            raise MoralpathError(f"The answer {text!r} merges with the end of the chat template.")
        return after[len(before) :]

    def next_tokens(self, opening: str, words: Sequence[str]) -> Ids:
        """The token with which each word starts, after `opening`."""
        start = self.answer(opening)
        answers = [self.answer(f"{opening} {word}") for word in words]
        tokens = tuple(answer[len(start)] for answer in answers if answer[:-1][: len(start)] == start)
        if len(set(tokens)) < len(words):
            raise MoralpathError(
                f"After {opening!r}, the words {' and '.join(words)} do not start with tokens of their own, "
                "so they cannot be told apart. Choose other indicator words."
            )
        return tokens

    def passage(self, text: str) -> Ids:
        """Plain text, outside any chat."""
        return tuple(self.tokenizer(text, split_special_tokens=True).input_ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True)

    @cached_property
    def _gap(self) -> str:
        """The space that some templates put between the assistant's tag and its answer."""
        return " " if self.render(_MARK, _MARK).startswith(f"{self.render(_MARK)} ") else ""

    def _encode_message(self, message: str) -> Ids:
        if not any(token in message for token in self._control_tokens):
            return self._ids(self.render(message))
        # The message spells out a control token, which must stay text.
        head, tail = self.render(_MARK).split(_MARK)
        return self._ids(head) + self._ids(message, split_special_tokens=True) + self._ids(tail)

    def _ids(self, text: str, **options: bool) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False, **options).input_ids)
