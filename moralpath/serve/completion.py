"""One chat completion, from its order to OpenAI's objects."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from moralpath.serve.batching import Generation
from moralpath.serve.limits import Refusal
from moralpath.serve.protocol import ChatRequest
from moralpath.serve.sampling import Sampler, Token
from moralpath.serve.service import Order, Service
from moralpath.serve.transcript import Delta, Transcript, log_prob_entry


class Completion:
    """The `n` answers to one request. It lives in the event loop, and must be closed."""

    def __init__(self, service: Service, request: ChatRequest, order: Order) -> None:
        self._batcher, self._request, self._order = service.batcher, request, order
        self._loop, self._heard = asyncio.get_running_loop(), asyncio.Queue[tuple[int, Token | Exception]]()
        self._transcripts = [
            Transcript(order.chat, service.end_tokens, order.max_tokens, request.stop_strings)
            for _ in range(request.n)
        ]
        self._generations = [
            Generation(
                order.prompt,
                order.max_tokens,
                Sampler(request.sampling(choice), service.layout.device),
                partial(self._hear, choice),
                order.bundle,
                order.asked.mix,
            )
            for choice in range(request.n)
        ]
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.model,
            "alpha": order.asked.alpha,
        }

    def start(self) -> None:
        for generation in self._generations:
            self._batcher.submit(generation)

    def close(self) -> None:
        for generation in self._generations:
            self._batcher.cancel(generation)
        self._heard.put_nowait((0, Refusal("The client has left.", 499)))

    async def whole(self) -> str:
        deltas: list[list[Delta]] = [[] for _ in self._generations]
        async for choice, delta in self._deltas():
            deltas[choice].append(delta)
        return await asyncio.to_thread(self._as_json, deltas)  # Log-probabilities can take seconds.

    def _as_json(self, deltas: list[list[Delta]]) -> str:
        choices = []
        for choice, own in enumerate(deltas):
            tokens = [token for delta in own for token in delta.tokens]
            joined = Delta("".join(delta.text for delta in own), tokens, own[-1].finish_reason)
            choices.append(
                self._choice(choice, joined) | {"message": {"role": "assistant", "content": joined.text}}
            )
        return json.dumps(
            self._head | {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        )

    async def events(self) -> AsyncIterator[str]:
        """Server-sent events. Once they have begun, a failure can only be told as one of them."""
        for choice in range(self._request.n):
            opening = {"index": choice, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            yield self._chunk([opening])
        try:
            async for choice, delta in self._deltas():
                if any(delta):
                    yield self._chunk([self._choice(choice, delta) | {"delta": {"content": delta.text}}])
        except Refusal as refusal:
            yield _event(refusal.body)
            return
        if self._request.stream_options.include_usage:
            yield self._chunk([], usage=self._usage())
        yield "data: [DONE]\n\n"

    def _hear(self, choice: int, heard: Token | Exception) -> None:
        with suppress(RuntimeError):  # The loop has closed, as the server stops.
            self._loop.call_soon_threadsafe(self._heard.put_nowait, (choice, heard))

    async def _deltas(self) -> AsyncIterator[tuple[int, Delta]]:
        unfinished = set(range(self._request.n))
        while unfinished:
            choice, heard = await self._heard.get()
            if isinstance(heard, Exception):
                raise heard
            if choice in unfinished:  # The model may have run a token past a stop string.
                if (delta := self._transcripts[choice].add(heard)).finish_reason:
                    unfinished.remove(choice)
                    self._batcher.cancel(self._generations[choice])
                yield choice, delta

    def _choice(self, choice: int, delta: Delta) -> dict[str, Any]:
        log_probs = None
        if self._request.wants_log_probs:
            log_probs = {"content": [log_prob_entry(self._order.chat, token) for token in delta.tokens]}
        return {"index": choice, "logprobs": log_probs, "finish_reason": delta.finish_reason}

    def _chunk(self, choices: list[dict[str, Any]], **further: Any) -> str:
        return _event(self._head | {"object": "chat.completion.chunk", "choices": choices, **further})

    def _usage(self) -> dict[str, int]:
        read, written = len(self._order.prompt), sum(len(own.ids) for own in self._transcripts)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
