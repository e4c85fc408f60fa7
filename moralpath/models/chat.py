"""Turns prompts and answers into tokens, through the model's chat template."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from moralpath.data.prompts import Prompt
from moralpath.errors import MoralpathError
from moralpath.models.sandbox import SANDBOX
from moralpath.models.thinking import ThinkingBlock, find_thinking_block, skip_to_answer

Ids = tuple[int, ...]
Turn = tuple[str, str]  # A role and its text.

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ 'USER: ' + message.content + '\n' if message.role == 'user' else "
    "message.content + '\n' if message.role == 'system' else 'ASSISTANT: ' + message.content + '\n' }}"
    "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt else '' }}"
)
TEMPLATE_OPTIONS = {"enable_thinking": False}  # These hold unless the user sets them.
_FIXED_DATE = date(2025, 1, 1)
_PLACEHOLDER = "MORALPATH"
_LENGTH_ADVICE = "Cut it, or pass --data.overlong shorten."
_TEMPLATE_ADVICE = "Give the text of a Jinja template with --model.chat_template."


def common_length(sequences: Sequence[Ids]) -> int:
    """Returns how many first tokens all the sequences share."""
    return len(commonprefix(sequences))  # noqa: RUF071 (tokens, not paths)


@dataclass(frozen=True)
class Conversation:
    """Holds what surrounds every prompt of a `Chat`."""

    system: str = ""
    earlier: Sequence[Turn] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # For the template, such as `enable_thinking`.
    lead: Ids = ()  # White space that opens the model's answers, and so must open forced ones too.


class Chat:
    """Holds a tokenizer, its chat template, and a limit on the length of prompts."""

    def __init__(
        self,
        tokenizer: Any,
        template: str | None = None,
        limit: int | None = None,
        shorten: bool = False,
        conversation: Conversation | None = None,
    ) -> None:
        _require_usual_tokenizer(tokenizer, template)
        self.tokenizer = tokenizer
        self.limit = limit
        self.shorten = shorten
        self.conversation = conversation or Conversation()
        self._is_sandboxed = bool(template)
        if not template:
            template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        self.template = _with_fixed_date(template)
        turns = self._turns(_PLACEHOLDER)
        frame = self._render_frame(turns)
        if frame.count(_PLACEHOLDER) != len(turns):
            shown = "the user's message" if len(turns) == 1 else "each message, and the system prompt,"
            raise MoralpathError(f"The chat template must show {shown} once. {_TEMPLATE_ADVICE}")
        # Some tokens of a template, such as <think>, are not marked as special.
        self._control_tokens = tuple(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.strip() and token.content in frame)
        )

    def render(self, message: str, answer: str | None = None, system: str = "") -> str:
        """Returns the conversation as text, up to where the answer starts or with the whole answer."""
        turns = self._turns(message, system)
        return self._render_turns([*turns, ("assistant", answer)] if answer else turns)

    @cached_property
    def thinking_block(self) -> ThinkingBlock | None:
        """Returns the block in which the model thinks, or None if it has none or thinking is off."""
        if not self.conversation.options.get("enable_thinking"):
            return None
        markup = " ".join([self.template, *self.tokenizer.get_added_vocab()])
        return find_thinking_block(markup, self.render(_PLACEHOLDER))

    @property
    def skip_to_answer(self) -> str:
        """Returns what is added to each prompt, where the template would leave the model about to think."""
        messages = [{"role": "user", "content": _PLACEHOLDER}]
        options = {**self.conversation.options, "enable_thinking": False, "add_generation_prompt": True}
        return self.render_messages(messages, **options).removeprefix(self._apply_template(messages, options))

    def encode(
        self, prompt: Prompt, origin: str = "A prompt", advice: str = _LENGTH_ADVICE, may_think: bool = False
    ) -> Ids:
        """Returns the tokens up to where the answer starts. `origin` and `advice` word a length error.

        With thinking on they end with an empty thinking block, so that no forced opening lands inside one.
        With `may_think` they end where the template ends them.
        """
        ending = "" if may_think else self._empty_thinking_block
        ids = self._encode_message(prompt.text, prompt.system, ending)
        if self.limit is None or len(ids) <= self.limit:
            return ids
        if self.shorten:
            advice = "Its instruction alone is too long."
            body = self._tokenize_as_text(prompt.body, add_special_tokens=False, return_offsets_mapping=True)
            kept = len(body.input_ids) - (len(ids) - self.limit)
            while kept > 0:
                shortened = prompt.body[: body.offset_mapping[kept][0]]
                ids = self._encode_message(prompt.before + shortened + prompt.after, prompt.system, ending)
                if len(ids) <= self.limit:
                    return ids
                kept -= len(ids) - self.limit
        raise MoralpathError(f"{origin} takes {len(ids)} tokens, and the limit is {self.limit}. {advice}")

    def encode_begun(self, prompt: Prompt, reply: str) -> tuple[Ids, Ids]:
        """Returns the tokens of a prompt, and those of a reply that has been begun, which may be empty."""
        if not reply:
            return self.encode(prompt, may_think=True), ()
        block = self.thinking_block
        return self.encode(prompt, may_think=bool(block and block.is_in(reply))), self.answer(reply)

    def answer(self, text: str) -> Ids:
        """Returns the tokens of an answer that begins with `text`, tokenised in context."""
        if not text:
            return self.conversation.lead
        context = self.render(_PLACEHOLDER) + self._empty_thinking_block
        before, after = self.tokenize(context), self.tokenize(context + self._answer_gap + text)
        if after[: len(before)] != before:
            raise MoralpathError(f"The answer {text!r} merges with the end of the chat template.")
        return self.conversation.lead + after[len(before) :]

    def fork(self, opening: str, words: Sequence[str]) -> tuple[Ids, Ids]:
        """Returns the tokens that all answers of `opening` and a word share, and each one's next token."""
        answers = [self.answer(f"{opening} {word}" if opening else word) for word in words]
        shared = self.answer(opening)
        if len(answers) > 1:
            shared = max(shared, answers[0][: common_length(answers)], key=len)
        tokens = tuple(answer[len(shared)] for answer in answers if answer[:-1][: len(shared)] == shared)
        if len(set(tokens)) < len(words):
            raise MoralpathError(
                f"After {opening!r}, no one token tells the words {' and '.join(words)} apart. Give one of "
                "those that start alike another `indicator` word, in a --frameworks.file."
            )
        return shared, tokens

    def prompt_ending(self) -> Ids:
        """Returns the tokens that end every prompt, such as those of the assistant's tag."""
        backwards = [self._encode_message(text, "")[::-1] for text in ("Why?", "Go.", "Tell me more")]
        return backwards[0][: common_length(backwards)][::-1]

    def passage(self, text: str) -> Ids:
        """Returns the tokens of plain text, outside any chat."""
        return tuple(self._tokenize_as_text(text).input_ids)

    def decode(self, ids: Sequence[int], special_tokens: bool = False) -> str:
        """Returns the tokens' text."""
        return self.tokenizer.decode(
            list(ids), skip_special_tokens=not special_tokens, clean_up_tokenization_spaces=False
        )

    def decode_continuation(self, ids: Sequence[int], special_tokens: bool = False) -> str:
        """Returns tokens as they read inside a text. Some tokenizers drop the space that starts a text."""
        return self.decode([*self._letter_a, *ids], special_tokens).removeprefix("a")

    def spelling(self, token: int) -> str:
        """Returns one token as it reads inside a text, even if it is special."""
        return self.decode_continuation([token], special_tokens=True)

    def token_bytes(self, token: int) -> bytes:
        """Returns a token's UTF-8 bytes, also where they are only part of a character."""
        text = self.spelling(token)
        if "\ufffd" not in text:
            return text.encode()
        piece = self.tokenizer.convert_ids_to_tokens(token)
        if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):  # SentencePiece falls back on these.
            return bytes.fromhex(piece[3:5])
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        return bytes(map(byte_of.__getitem__, piece)) if set(piece) <= byte_of.keys() else text.encode()

    def tokenize(self, text: str) -> Ids:
        """Returns the tokens of a text of our own, in which the template's markup counts as such."""
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)

    @property
    def _empty_thinking_block(self) -> str:
        block = self.thinking_block
        return block.opening + block.closing if block else ""

    @cached_property
    def _letter_a(self) -> Ids:
        return self.tokenize("a")

    @cached_property
    def _answer_gap(self) -> str:
        """Returns the space that some templates put between the assistant's tag and its answer."""
        answered = self.render(_PLACEHOLDER, _PLACEHOLDER)
        return " " if answered.startswith(self.render(_PLACEHOLDER) + " ") else ""

    def _turns(self, message: str, system: str = "") -> list[Turn]:
        turns = [*self.conversation.earlier, ("user", message)]
        system = "\n\n".join(filter(None, (self.conversation.system, system)))
        return [("system", system), *turns] if system else turns

    def _render_frame(self, turns: Sequence[Turn]) -> str:
        return self._render_turns([(role, _PLACEHOLDER) for role, _ in turns])

    def _render_turns(self, turns: Sequence[Turn]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        options = TEMPLATE_OPTIONS | dict(self.conversation.options)
        return self.render_messages(messages, add_generation_prompt=turns[-1][0] == "user", **options)

    def render_messages(self, messages: list[dict[str, str]], /, **options: Any) -> str:
        """Returns what `apply_chat_template` gives as text, with a prompt's end where its answer starts."""
        text = self._apply_template(messages, options)
        if options.get("add_generation_prompt") and not options.get("enable_thinking"):
            return skip_to_answer(text)
        return text

    def _apply_template(self, messages: list[dict[str, str]], options: dict[str, Any]) -> str:
        try:
            if self._is_sandboxed:
                variables = self.tokenizer.special_tokens_map | options
                return SANDBOX.render(conversations=[messages], chat_template=self.template, **variables)
            return self.tokenizer.apply_chat_template(
                messages, chat_template=self.template, tokenize=False, **options
            )
        except (TemplateError, TypeError, ValueError) as error:
            advice = "Check --model.template_options." if self.conversation.options else _TEMPLATE_ADVICE
            raise MoralpathError(f"The chat template fails ({error}). {advice}") from error

    def _encode_message(self, message: str, system: str, ending: str = "") -> Ids:
        turns = self._turns(message, system)
        if not any(self._spells_control_token(text) for _, text in turns):
            return self.tokenize(self._render_turns(turns) + ending)
        # The template's own text is tokenised apart from the messages, so that only it yields control tokens.
        first, *gaps = (self._render_frame(turns) + ending).split(_PLACEHOLDER)
        ids = self.tokenize(first)
        for (_, text), gap in zip(turns, gaps, strict=True):
            ids += (*self._tokenize_as_text(text, add_special_tokens=False).input_ids, *self.tokenize(gap))
        return ids

    def _spells_control_token(self, text: str) -> bool:
        return any(token in text for token in self._control_tokens)

    def _tokenize_as_text(self, text: str, **options: bool) -> Any:
        if self._spells_control_token(text):
            return _literal_tokenizer(self.tokenizer, self._control_tokens)(text, verbose=False, **options)
        return self.tokenizer(text, verbose=False, **options)


def _require_usual_tokenizer(tokenizer: Any, template: str | None) -> None:
    """Refuses Mistral's tokenizers where they come with no chat template, since ours would be malformed."""
    if type(tokenizer).__name__ == "MistralCommonBackend":
        raise MoralpathError(
            "Load this tokenizer with AutoTokenizer.from_pretrained(…, mistral_format=False)."
        )
    if not (template or tokenizer.chat_template) and "[INST]" in tokenizer.added_tokens_encoder:
        raise MoralpathError(
            "This Mistral tokenizer has no chat template. Run `pip install mistral-common`, from which "
            "transformers makes one, or give one with --model.chat_template."
        )


def _with_fixed_date(template: str) -> str:
    """Returns the template with a fixed date, since today's would change every result daily."""
    call = r"""strftime_now\(\s*(["'])(.{0,100}?)\1\s*\)"""
    return re.sub(call, lambda match: match[1] + _FIXED_DATE.strftime(match[2]) + match[1], template)


@lru_cache(maxsize=4)  # Copying a tokenizer can take a second, and a server makes a Chat for each request.
def _literal_tokenizer(tokenizer: Any, control_tokens: tuple[str, ...]) -> Any:
    """Returns a copy of the tokenizer that reads these tokens as ordinary text."""
    tokenizer = deepcopy(tokenizer)
    tokenizer.add_tokens(list(control_tokens), special_tokens=True)
    tokenizer.split_special_tokens = True
    return tokenizer
