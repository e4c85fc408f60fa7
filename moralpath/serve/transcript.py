"""Turns an answer's tokens, as they arrive, into the text that a client may see."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from moralpath.models.chat import Chat
from moralpath.serve.sampling import Token

INCOMPLETE = "\ufffd"  # A character decodes as this until its last token has come.


class Delta(NamedTuple):
    """Holds a new piece of an answer. Only the last piece has a `finish_reason`."""

    text: str
    tokens: list[Token]
    finish_reason: str | None


@dataclass
class Transcript:
    """Decodes one answer. It holds back half a character, and text that may begin a stop string."""

    chat: Chat
    end_tokens: frozenset[int]
    max_tokens: int
    stops: Sequence[str]
    ids: list[int] = field(default_factory=list)
    _text: str = ""
    _sent: int = 0  # How many characters have been released.
    _held: deque[tuple[int, Token]] = field(default_factory=deque)  # Unsent tokens, by text offset.

    def add(self, token: Token) -> Delta:
        """Adds the next token, and returns whatever can now be sent."""
        self.ids.append(token.id)
        ended = token.id in self.end_tokens
        if not ended:
            self._held.append((len(self._text.rstrip(INCOMPLETE)), token))
            self._text = self.chat.decode(self.ids)
        stop_offsets = {self._text.find(stop, self._sent) for stop in self.stops} - {-1}
        if stop_offsets:
            return self._release(min(stop_offsets), "stop")
        if ended or len(self.ids) == self.max_tokens:  # One past the end also releases tokens with no text.
            return self._release(len(self._text) + 1, "stop" if ended else "length")
        complete = self._text.rstrip(INCOMPLETE)
        for offset in range(self._sent, len(complete)):
            if any(stop.startswith(complete[offset:]) for stop in self.stops):
                return self._release(offset, None)
        return self._release(len(complete), None)

    def _release(self, end: int, finish_reason: str | None) -> Delta:
        delta = Delta(self._text[self._sent : end], [], finish_reason)
        self._sent = max(end, self._sent)
        while self._held and self._held[0][0] < end:
            delta.tokens.append(self._held.popleft()[1])
        return delta
