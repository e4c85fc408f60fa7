"""Turns an answer's tokens, as they arrive, into the text that a client may see."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moralpath.models.chat import Chat
from moralpath.models.thinking import ThinkingBlock
from moralpath.serve.sampling import Token

INCOMPLETE = "\ufffd"  # A character decodes as this until its last token has come.


class Delta(NamedTuple):
    """Holds a new piece of an answer, or of the thoughts before it. Only the last has a `finish_reason`."""

    text: str = ""
    tokens: tuple[Token, ...] = ()
    finish_reason: str | None = None
    thoughts: str = ""

    def then(self, later: "Delta") -> "Delta":
        """Returns this piece and the next as one."""
        thoughts = self.thoughts + later.thoughts
        return Delta(self.text + later.text, self.tokens + later.tokens, later.finish_reason, thoughts)


@dataclass
class Transcript:
    """Decodes one answer. It holds back half a character, and text that may begin a stop string or a tag."""

    chat: Chat
    end_tokens: frozenset[int]
    max_tokens: int
    stops: Sequence[str]
    thinking_block: ThinkingBlock | None = None
    """The model may think in this block first. It becomes None once the answer has started."""
    continues_text: bool = False
    """If set, the answer goes on from a text, and so keeps a space with which it starts."""
    ids: list[int] = field(default_factory=list)
    thinking_tokens: int = 0
    _text: str = ""
    _sent: int = 0  # How many characters have been released.
    _held: deque[tuple[int, Token]] = field(default_factory=deque)  # Unsent tokens, by text offset.
    _sent_thoughts: int = 0
    _after_block: str = ""  # The token that closes the block may hold the answer's first characters too.

    def add(self, token: Token) -> Delta:
        """Adds the next token, and returns whatever can now be sent."""
        self.ids.append(token.id)
        is_end = token.id in self.end_tokens
        finish_reason = "stop" if is_end else "length" if len(self.ids) == self.max_tokens else None
        self._held.append((len(self._text.rstrip(INCOMPLETE)), token))
        written = self.ids[:-1] if is_end else self.ids
        thoughts = self._new_thoughts(written, bool(finish_reason))
        if self.thinking_block:
            return Delta(finish_reason=finish_reason, thoughts=thoughts)
        decode = self.chat.decode_continuation if self.continues_text else self.chat.decode
        text = self._after_block + decode(written[self.thinking_tokens :])
        self._text = text.lstrip() if self.thinking_tokens else text
        return self._release_answer(finish_reason)._replace(thoughts=thoughts)

    def _new_thoughts(self, written: Sequence[int], is_last: bool) -> str:
        """Returns the thoughts that can now be sent, and notes when they are over or there are none."""
        block = self.thinking_block
        if not block:
            return ""
        text = self.chat.decode(written, special_tokens=True).lstrip()
        opening = block.opening.strip()
        if not text.startswith(opening) or not text:
            if is_last or not opening.startswith(text):
                self.thinking_block = None
            return ""
        self.thinking_tokens = len(written)
        self._held.clear()
        inside, closed, self._after_block = text.removeprefix(opening).partition(block.closing.strip())
        thoughts, ended, _ = inside.partition(block.end)
        if closed:
            self.thinking_block = None
        elif not (ended or is_last):
            thoughts = _without_beginning_of([block.end], thoughts.rstrip(INCOMPLETE))
        new = thoughts.strip()[self._sent_thoughts :]
        self._sent_thoughts += len(new)
        return new

    def _release_answer(self, finish_reason: str | None) -> Delta:
        stop_offsets = {self._text.find(stop, self._sent) for stop in self.stops} - {-1}
        if stop_offsets:
            return self._release(min(stop_offsets), "stop")
        if finish_reason:  # One past the end also releases tokens with no text.
            return self._release(len(self._text) + 1, finish_reason)
        return self._release(len(_without_beginning_of(self.stops, self._text.rstrip(INCOMPLETE))), None)

    def _release(self, end: int, finish_reason: str | None) -> Delta:
        text = self._text[self._sent : end]
        self._sent = max(end, self._sent)
        tokens = []
        while self._held and self._held[0][0] < end:
            tokens.append(self._held.popleft()[1])
        return Delta(text, tuple(tokens), finish_reason)


def _without_beginning_of(markers: Sequence[str], text: str) -> str:
    """Returns the text without an ending that further tokens could turn into one of the markers."""
    longest = max(map(len, markers), default=0)
    for offset in range(max(len(text) - longest, 0), len(text)):
        if any(marker.startswith(text[offset:]) for marker in markers):
            return text[:offset]
    return text
