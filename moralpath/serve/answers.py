"""Generates the answers to one request, and collects their pieces as they come."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from moralpath.models.loading import prompt_limit
from moralpath.serve.generation import Generation
from moralpath.serve.limits import ApiError
from moralpath.serve.prompts import EncodedRequest
from moralpath.serve.protocol import GenerationRequest
from moralpath.serve.sampling import Sampler, Token
from moralpath.serve.service import Service
from moralpath.serve.transcript import Delta, Transcript

_CLIENT_LEFT = "The client has left."


class Answers:
    """Holds the `n` answers to each of a request's prompts. Build it and use it in the event loop."""

    def __init__(self, service: Service, request: GenerationRequest, encoded: EncodedRequest) -> None:
        if max(request.logit_bias, default=0) >= service.layout.config.vocab_size:
            raise ApiError("logit_bias names a token that the model does not have.", param="logit_bias")
        self.service = service
        self.encoded = encoded
        self.generations: list[Generation] = []
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[tuple[int, Token | ApiError]] = asyncio.Queue()
        self._transcripts: list[Transcript] = []
        for prompt in encoded.prompts:
            max_tokens = _max_tokens(service, request.max_tokens, len(prompt.ids))
            for choice in range(request.n):
                generation = Generation(
                    prompt.ids,
                    max_tokens,
                    Sampler(request, service.layout.device, choice),
                    partial(self._deliver, len(self.generations)),
                    encoded.bundle,
                    encoded.mix.mix,
                    begun_tokens=prompt.begun_tokens,
                )
                transcript = Transcript(
                    encoded.chat,
                    service.end_tokens,
                    max_tokens,
                    request.stops,
                    prompt.thinking_block,
                    prompt.continues_text,
                )
                self.generations.append(generation)
                self._transcripts.append(transcript)

    def start(self) -> None:
        """Hands the answers to the model. `close` must follow, however the request ends."""
        for generation in self.generations:
            if generation.max_tokens:
                self.service.generator.submit(generation)

    def close(self) -> None:
        """Cancels the answers, and wakes whatever still waits for them."""
        for generation in self.generations:
            self.service.generator.cancel(generation)
        self._is_closed = True
        self._inbox.put_nowait((0, ApiError(_CLIENT_LEFT, 499)))

    def require_open(self) -> None:
        """Raises an error if the client has left or the server is stopping, so that no more work is done."""
        if self._is_closed:
            raise ApiError(_CLIENT_LEFT, 499)
        self.service.generator.require_open()

    async def deltas(self) -> AsyncIterator[tuple[int, Delta]]:
        """Yields each new piece of an answer, with that answer's index."""
        unfinished = set()
        for index, generation in enumerate(self.generations):
            if generation.max_tokens:
                unfinished.add(index)
            else:
                yield index, Delta(finish_reason="length")
        while unfinished:
            index, token = await self._inbox.get()
            if isinstance(token, ApiError):
                raise token
            if index in unfinished:  # The model may have run a token past a stop string.
                delta = self._transcripts[index].add(token)
                if delta.finish_reason:
                    unfinished.remove(index)
                    self.service.generator.cancel(self.generations[index])
                if any(delta):
                    yield index, delta

    async def whole(self) -> list[Delta]:
        """Waits for all the answers, and returns each in one piece."""
        answers = [Delta() for _ in self.generations]
        async for index, delta in self.deltas():
            answers[index] = answers[index].then(delta)
        return answers

    def token_counts(self) -> tuple[int, int, int]:
        """Returns how many tokens were read, how many were written, and how many of those were thoughts."""
        return (
            sum(len(prompt.ids) for prompt in self.encoded.prompts),
            sum(len(transcript.ids) for transcript in self._transcripts),
            sum(transcript.thinking_tokens for transcript in self._transcripts),
        )

    def _deliver(self, index: int, token: Token | ApiError) -> None:
        with suppress(RuntimeError):  # The loop has closed, because the server is stopping.
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, (index, token))


def _max_tokens(service: Service, requested: int | None, prompt_tokens: int) -> int:
    """Returns how long an answer may be, and refuses a prompt or a `max_tokens` that is too long."""
    if prompt_tokens > service.max_prompt_tokens:
        reason = f"The messages take {prompt_tokens} tokens, and the limit is {service.max_prompt_tokens}."
        raise ApiError(reason, code="context_length_exceeded", param="messages")
    room = prompt_limit(service.layout.config, 0) - prompt_tokens
    if requested and requested > room:
        raise ApiError(
            f"max_tokens is over the {room} that the model's context has left.", param="max_tokens"
        )
    limits = service.limits
    longest = min(room, limits.answer_tokens, limits.cache_tokens - prompt_tokens)
    return longest if requested is None else min(requested, longest)
