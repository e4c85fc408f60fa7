"""Answers one chat request: builds its prompt, collects its tokens, and writes OpenAI's objects."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from moralpath.data.prompts import bare_prompt
from moralpath.models.chat import Turn
from moralpath.models.loading import prompt_limit
from moralpath.serve.batching import Generation
from moralpath.serve.limits import ApiError
from moralpath.serve.protocol import ChatRequest
from moralpath.serve.sampling import Sampler, Token
from moralpath.serve.service import Service
from moralpath.serve.transcript import Delta, Transcript


class Completion:
    """Produces a request's `n` answers. Build it in a worker thread, and use it in the event loop."""

    def __init__(self, service: Service, request: ChatRequest, loop: asyncio.AbstractEventLoop) -> None:
        turns = [message.as_turn() for message in request.messages]
        service.refuse_huge(text for _, text in turns)
        name, mix_in_name = service.read_model_name(request.model)
        system, earlier, message = _split_conversation(turns)
        requested = service.requested_mix(name, mix_in_name, request.alpha)
        if max(request.logit_bias, default=0) >= service.layout.config.vocab_size:
            raise ApiError("logit_bias names a token that the model does not have.", param="logit_bias")
        bundle = service.bundles[name]
        self._chat = bundle.chat(service.tokenizer, system, earlier)
        self._prompt = self._chat.encode(
            bundle.reworded(bare_prompt(message), [requested])[0], may_think=True
        )
        max_tokens = _max_tokens(service, request, len(self._prompt))
        stops = list(filter(None, [request.stop] if isinstance(request.stop, str) else request.stop))

        self._batcher = service.batcher
        self._request = request
        self._inbox: asyncio.Queue[tuple[int, Token | ApiError]] = asyncio.Queue()
        self._transcripts: list[Transcript] = []
        self._generations: list[Generation] = []
        for index in range(request.n):
            sampler = Sampler(request, service.layout.device, index)
            deliver = partial(self._deliver, loop, index)
            generation = Generation(self._prompt, max_tokens, sampler, deliver, bundle, requested.mix)
            self._generations.append(generation)
            self._transcripts.append(Transcript(self._chat, service.end_tokens, max_tokens, stops))
        self._header = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.model,
            "alpha": requested.alpha,
        }

    def start(self) -> None:
        """Hands the answers to the batcher. `close` must follow, however the request ends."""
        for generation in self._generations:
            self._batcher.submit(generation)

    def close(self) -> None:
        """Cancels the answers, and wakes whatever still waits for them."""
        for generation in self._generations:
            self._batcher.cancel(generation)
        self._inbox.put_nowait((0, ApiError("The client has left.", 499)))

    async def whole(self) -> str:
        """Waits for all the answers, and returns the completion as JSON."""
        answers = [Delta("", [], None) for _ in self._generations]
        async for index, (text, tokens, finish_reason) in self._deltas():
            answers[index] = Delta(answers[index].text + text, answers[index].tokens + tokens, finish_reason)
        return await asyncio.to_thread(self._as_json, answers)  # Log-probabilities can take seconds.

    async def events(self) -> AsyncIterator[str]:
        """Yields server-sent events. The status has been sent by then, so a failure is an event too."""
        for index in range(self._request.n):
            opening = {"index": index, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            yield self._chunk([opening])
        try:
            async for index, delta in self._deltas():
                if any(delta):
                    yield self._chunk([self._choice(index, delta, delta={"content": delta.text})])
        except ApiError as error:
            yield f"data: {json.dumps(error.body)}\n\n"
            return
        if self._request.stream_options.include_usage:
            yield self._chunk([], usage=self._usage())
        yield "data: [DONE]\n\n"

    def _deliver(self, loop: asyncio.AbstractEventLoop, index: int, token: Token | ApiError) -> None:
        with suppress(RuntimeError):  # The loop has closed, because the server is stopping.
            loop.call_soon_threadsafe(self._inbox.put_nowait, (index, token))

    async def _deltas(self) -> AsyncIterator[tuple[int, Delta]]:
        unfinished = set(range(self._request.n))
        while unfinished:
            index, token = await self._inbox.get()
            if isinstance(token, ApiError):
                raise token
            if index in unfinished:  # The model may have run a token past a stop string.
                delta = self._transcripts[index].add(token)
                if delta.finish_reason:
                    unfinished.remove(index)
                    self._batcher.cancel(self._generations[index])
                yield index, delta

    def _as_json(self, answers: list[Delta]) -> str:
        choices = [
            self._choice(index, answer, message={"role": "assistant", "content": answer.text})
            for index, answer in enumerate(answers)
        ]
        return json.dumps(dict(self._header, object="chat.completion", choices=choices, usage=self._usage()))

    def _chunk(self, choices: list[dict[str, Any]], **fields: Any) -> str:
        chunk = dict(self._header, object="chat.completion.chunk", choices=choices, **fields)
        return f"data: {json.dumps(chunk)}\n\n"

    def _choice(self, index: int, piece: Delta, **fields: Any) -> dict[str, Any]:
        log_probs = None
        if self._request.logprobs or self._request.top_logprobs:
            entries = [
                self._log_prob_entry(token, top_logprobs=list(map(self._log_prob_entry, token.likeliest)))
                for token in piece.tokens
            ]
            log_probs = {"content": entries}
        return {"index": index, "logprobs": log_probs, "finish_reason": piece.finish_reason, **fields}

    def _log_prob_entry(self, token: Token, **fields: Any) -> dict[str, Any]:
        text = self._chat.spelling(token.id)
        utf8 = list(self._chat.token_bytes(token.id))
        return {"token": text, "logprob": token.log_prob, "bytes": utf8, **fields}

    def _usage(self) -> dict[str, int]:
        read = len(self._prompt)
        written = sum(len(transcript.ids) for transcript in self._transcripts)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _split_conversation(turns: list[Turn]) -> tuple[str | None, list[Turn], str]:
    """Returns the system prompt, the earlier turns, and the message to answer."""
    if turns[-1][0] != "user":
        raise ApiError("The last message must be the user's.", param="messages")
    first = next(index for index, (role, _) in enumerate(turns) if role != "system")
    system = "\n\n".join(text for _, text in turns[:first]) if first else None
    return system, turns[first:-1], turns[-1][1]


def _max_tokens(service: Service, request: ChatRequest, prompt_tokens: int) -> int:
    """Returns how long the answer may be, and refuses a prompt or a `max_tokens` that is too long."""
    if prompt_tokens > service.max_prompt_tokens:
        reason = f"The messages take {prompt_tokens} tokens, and the limit is {service.max_prompt_tokens}."
        raise ApiError(reason, code="context_length_exceeded", param="messages")
    room = min(service.limits.answer_tokens, prompt_limit(service.layout.config, 0) - prompt_tokens)
    requested = request.max_completion_tokens or request.max_tokens or room
    if requested > room:
        raise ApiError(f"max_tokens is over this request's limit of {room}.", param="max_tokens")
    return requested
