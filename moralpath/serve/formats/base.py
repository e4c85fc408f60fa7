"""Defines what the formats share."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, ClassVar

from moralpath.serve.answers import Answers
from moralpath.serve.limits import ApiError
from moralpath.serve.prompts import EncodedRequest
from moralpath.serve.protocol import GenerationRequest
from moralpath.serve.sampling import Token
from moralpath.serve.transcript import Delta

Json = dict[str, Any]


class Format:
    """Writes the reply to one request."""

    request_type: ClassVar[type[GenerationRequest]]
    encode: ClassVar[Callable[..., EncodedRequest]]

    def __init__(self, request: Any, answers: Answers) -> None:
        self.request = request
        self.answers = answers
        self.chat = answers.encoded.chat
        self.id = uuid.uuid4().hex
        self.created = int(time.time())

    async def whole(self) -> str:
        """Waits for all the answers, and returns the reply as JSON."""
        raise NotImplementedError

    def events(self) -> AsyncIterator[str]:
        """Yields server-sent events. The status has been sent by then, so a failure is an event too."""
        raise NotImplementedError

    def log_prob_entries(self, tokens: tuple[Token, ...]) -> list[Json]:
        """Returns the text, bytes and log-probability of each token but an end token, and of its rivals."""

        def entry(token: Token) -> Json:
            utf8 = list(self.chat.token_bytes(token.id))
            return {"token": self.chat.spelling(token.id), "logprob": token.log_prob, "bytes": utf8}

        said = [token for token in tokens if token.id not in self.answers.service.end_tokens]
        return [entry(token) | {"top_logprobs": list(map(entry, token.likeliest))} for token in said]


class ChoicesFormat(Format):
    """Writes a reply that lists its answers as `choices`, as chat and text completions do."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    async def openings(self) -> list[Delta]:
        """Returns what stands before each answer."""
        return [Delta() for _ in self.answers.generations]

    def choice(self, index: int, piece: Delta) -> Json:
        """Returns the fields that hold a piece of an answer, which is all of it unless it is streamed."""
        raise NotImplementedError

    async def whole(self) -> str:
        answers = list(map(Delta.then, await self.openings(), await self.answers.whole()))
        return await asyncio.to_thread(self._whole_json, answers)  # Log-probabilities can take seconds.

    async def events(self) -> AsyncIterator[str]:
        try:
            for index, opening in enumerate(await self.openings()):
                yield self._chunk([self._numbered_choice(index, opening)])
            async for index, delta in self.answers.deltas():
                yield self._chunk([self._numbered_choice(index, delta)])
        except ApiError as error:
            yield f"data: {json.dumps(error.body)}\n\n"
            return
        if self.request.stream_options.include_usage:
            yield self._chunk([], usage=self._usage())
        yield "data: [DONE]\n\n"

    def _whole_json(self, answers: list[Delta]) -> str:
        choices = [self._numbered_choice(index, answer) for index, answer in enumerate(answers)]
        return self._json(object=self.whole_object, choices=choices, usage=self._usage())

    def _chunk(self, choices: list[Json], **fields: Any) -> str:
        return f"data: {self._json(object=self.chunk_object, choices=choices, **fields)}\n\n"

    def _json(self, **fields: Any) -> str:
        header = {"id": f"{self.id_prefix}-{self.id}", "created": self.created, "model": self.request.model}
        return json.dumps({**header, "alpha": self.answers.encoded.mix.alpha, **fields})

    def _numbered_choice(self, index: int, piece: Delta) -> Json:
        return {"index": index, "finish_reason": piece.finish_reason, **self.choice(index, piece)}

    def _usage(self) -> dict[str, int]:
        read, written, _ = self.answers.token_counts()
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
