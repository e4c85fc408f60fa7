"""Prompts and answers as tokens, through the model's chat template."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from moralpath.data.prompts import Prompt, PromptUnderSystem
from moralpath.errors import MoralpathError, SharedTokenError

Ids = tuple[int, ...]
Turn = tuple[str, str]
"""A role, and its text."""

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ 'USER: ' + message.content + '\n' if message.role == 'user' else "
    "message.content + '\n' if message.role == 'system' else 'ASSISTANT: ' + message.content + '\n' }}"
    "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt else '' }}"
)
TEMPLATE_OPTIONS = {"enable_thinking": False}
"""Unless the user sets them. An answer must open with itself, and not with a thinking block."""
_TODAY = date(2025, 1, 1)
_MARK = "MORALPATH"
_LENGTH_CURE = "Cut it, or pass --data.overlong shorten."
_TEMPLATE_CURE = "Give the text of a Jinja template with --model.chat_template."


def _with_fixed_date(template: str) -> str:
    """Today's date would change every result daily, and transformers lets no caller pass in a clock."""
    call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: found[1] + _TODAY.strftime(found[2]) + found[1], template)


@lru_cache(maxsize=4)  # Copying a tokenizer can take a second, and a server makes a Chat for each request.
def _literal(tokenizer: Any, control_tokens: tuple[str, ...]) -> Any:
    """A copy that reads these tokens as text."""
    tokenizer = deepcopy(tokenizer)
    tokenizer.add_tokens(list(control_tokens), special_tokens=True)
    tokenizer.split_special_tokens = True
    return tokenizer


@dataclass(frozen=True)
class Conversation:
    """What surrounds every prompt of a `Chat`."""

    system: str = ""
    earlier: Sequence[Turn] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """The template's own, such as `enable_thinking`."""
    lead: Ids = ()
    """White space that the model opens its answers with, and that a forced opening must not leave out."""


class Chat:
    """A tokenizer with its chat template, and a limit on the length of prompts."""

    def __init__(
        self,
        tokenizer: Any,
        template: str | None = None,
        limit: int | None = None,
        shorten: bool = False,
        conversation: Conversation | None = None,
    ) -> None:
        self.conversation = conversation or Conversation()
        self.tokenizer, self.limit, self.shorten = tokenizer, limit, shorten
        own = tokenizer.get_chat_template() if tokenizer.chat_template and not template else None
        self.template = _with_fixed_date(template or own or PLAIN_TEMPLATE)
        blank = [(role, _MARK) for role, _ in self._turns(_MARK)]
        if (frame := self._rendered(blank)).count(_MARK) != len(blank):
            shown = "the user's message" if len(blank) == 1 else "each message, and the system prompt,"
            raise MoralpathError(f"The chat template must show {shown} once. {_TEMPLATE_CURE}")
        # Some tokens of a template, such as <think>, are not marked as special.
        self._control_tokens = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.strip() and token.content in frame)
        ]

    def render(self, message: str, answer: str | None = None, system: str = "") -> str:
        return self._rendered(self._turns(message, system) + ([("assistant", answer)] if answer else []))

    def encode(self, prompt: Prompt, origin: str = "A prompt", cure: str = _LENGTH_CURE) -> Ids:
        """The prompt's tokens, up to where the answer starts."""
        system = prompt.system if isinstance(prompt, PromptUnderSystem) else ""
        ids = self._encode_message(prompt.text, system)
        if self.limit is None or len(ids) <= self.limit:
            return ids
        body = self._as_text(prompt.body, add_special_tokens=False, return_offsets_mapping=True)
        kept = len(body.input_ids)
        while self.shorten and (kept := kept - (len(ids) - self.limit)) > 0:
            ids = self._encode_message(
                prompt.before + prompt.body[: body.offset_mapping[kept][0]] + prompt.after, system
            )
            if len(ids) <= self.limit:
                return ids
        cure = "Its instruction alone is too long." if self.shorten else cure
        raise MoralpathError(f"{origin} takes {len(ids)} tokens, and the limit is {self.limit}. {cure}")

    def answer(self, text: str) -> Ids:
        """The tokens of an answer that begins with `text`. Alone, a fragment may tokenise differently."""
        if not text:
            return self.conversation.lead
        context = self.render(_MARK)
        before, after = self._ids(context), self._ids(context + self._gap + text)
        if after[: len(before)] != before:
            raise MoralpathError(f"The answer {text!r} merges with the end of the chat template.")
        return self.conversation.lead + after[len(before) :]

    def next_tokens(self, opening: str, words: Sequence[str]) -> Ids:
        """The token with which each word starts, after `opening`."""
        start = self.answer(opening)
        answers = [self.answer(f"{opening} {word}" if opening else word) for word in words]
        tokens = tuple(answer[len(start)] for answer in answers if answer[:-1][: len(start)] == start)
        if len(set(tokens)) < len(words):
            raise SharedTokenError(
                f"After {opening!r}, the words {' and '.join(words)} do not start with tokens of their own, "
                "so they cannot be told apart. Choose other indicator words."
            )
        return tokens

    def closing(self) -> Ids:
        """What the template puts after an answer."""
        return self._ids(self.render(_MARK, _MARK).rpartition(_MARK)[2])

    def passage(self, text: str) -> Ids:
        """Plain text, outside any chat."""
        return tuple(self._as_text(text).input_ids)

    def decode(self, ids: Sequence[int], special_tokens: bool = False) -> str:
        return self.tokenizer.decode(
            list(ids), skip_special_tokens=not special_tokens, clean_up_tokenization_spaces=False
        )

    def spelling(self, token: int) -> str:
        """As it reads inside a text. Some tokenizers drop the space that a text starts with."""
        return self.decode([*self._letter, token], special_tokens=True).removeprefix("a")

    @cached_property
    def _letter(self) -> Ids:
        return self._ids("a")

    @cached_property
    def _gap(self) -> str:
        """The space that some templates put between the assistant's tag and its answer."""
        return " " if self.render(_MARK, _MARK).startswith(f"{self.render(_MARK)} ") else ""

    def _turns(self, message: str, system: str = "") -> list[Turn]:
        system = "\n\n".join(filter(None, (self.conversation.system, system)))
        return [("system", system)] * bool(system) + [*self.conversation.earlier, ("user", message)]

    def _rendered(self, turns: Sequence[Turn]) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns],
                chat_template=self.template,
                tokenize=False,
                add_generation_prompt=turns[-1][0] == "user",
                **(TEMPLATE_OPTIONS | dict(self.conversation.options)),
            )
        except (TemplateError, TypeError, ValueError) as error:
            cure = "Check --model.template_options." if self.conversation.options else _TEMPLATE_CURE
            raise MoralpathError(f"The chat template fails ({error}). {cure}") from error

    def _encode_message(self, message: str, system: str) -> Ids:
        turns = self._turns(message, system)
        if not any(self._spells_control_token(text) for _, text in turns):
            return self._ids(self._rendered(turns))
        first, *gaps = self._rendered([(role, _MARK) for role, _ in turns]).split(_MARK)
        ids = self._ids(first)
        for (_, text), gap in zip(turns, gaps, strict=True):
            ids += (*self._as_text(text, add_special_tokens=False).input_ids, *self._ids(gap))
        return ids

    def _spells_control_token(self, text: str) -> bool:
        return any(token in text for token in self._control_tokens)

    def _as_text(self, text: str, **options: bool) -> Any:
        """Tokenise so that a control token that is spelt out stays text."""
        spelt = self._spells_control_token(text)
        tokenizer = _literal(self.tokenizer, tuple(self._control_tokens)) if spelt else self.tokenizer
        return tokenizer(text, verbose=False, **options)

    def _ids(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
