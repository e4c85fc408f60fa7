"""An answer's tokens as the text that a client may see so far."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from moralpath.models.chat import Chat
from moralpath.serve.sampling import Token

_INCOMPLETE = "\ufffd"
"""How a character decodes until its last token has come."""


class Delta(NamedTuple):
    text: str
    tokens: list[Token]
    finish_reason: str | None


class Transcript:
    """It holds back half a character, and whatever may turn out to begin a stop string."""

    def __init__(self, chat: Chat, end_tokens: frozenset[int], max_tokens: int, stops: Sequence[str]) -> None:
        self._chat, self._end_tokens, self._max_tokens, self._stops = chat, end_tokens, max_tokens, stops
        self.ids: list[int] = []
        self._text, self._shown = "", 0
        self._unshown: deque[tuple[int, Token]] = deque()
        """Tokens, each with where its text starts."""

    def add(self, token: Token) -> Delta:
        self.ids.append(token.id)
        if not (ended := token.id in self._end_tokens):
            self._unshown.append((len(self._text.rstrip(_INCOMPLETE)), token))
            self._text = self._chat.decode(self.ids)
        if cuts := [at for stop in self._stops if (at := self._text.find(stop, self._shown)) >= 0]:
            return self._show(min(cuts), "stop")
        if ended or len(self.ids) == self._max_tokens:
            return self._show(len(self._text) + 1, "stop" if ended else "length")
        return self._show(self._settled(), None)

    def _settled(self) -> int:
        """How much of the text no later token can take back."""
        text = self._text.rstrip(_INCOMPLETE)
        starts = range(self._shown, len(text))
        return next(
            (at for at in starts if any(stop.startswith(text[at:]) for stop in self._stops)), len(text)
        )

    def _show(self, end: int, finish_reason: str | None) -> Delta:
        text, self._shown, tokens = self._text[self._shown : end], max(end, self._shown), []
        while self._unshown and self._unshown[0][0] < end:
            tokens.append(self._unshown.popleft()[1])
        return Delta(text, tokens, finish_reason)


def log_prob_entry(chat: Chat, token: Token) -> dict[str, Any]:
    """In OpenAI's format."""
    return _entry(chat, token) | {"top_logprobs": [_entry(chat, other) for other in token.likeliest]}


def _entry(chat: Chat, token: Token) -> dict[str, Any]:
    text = chat.spelling(token.id)
    return {
        "token": text,
        "logprob": token.log_prob,
        "bytes": None if _INCOMPLETE in text else list(text.encode()),
    }
