"""Writes the replies of /v1/responses. The server keeps none, so a client sends the whole conversation."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

from moralpath.serve.formats.base import Format, Json
from moralpath.serve.limits import ApiError
from moralpath.serve.prompts import encode_conversation
from moralpath.serve.protocol import ResponseRequest
from moralpath.serve.transcript import Delta


class ResponseFormat(Format):
    """Writes the answer as a list of items: the thoughts, if there are any, and then the message."""

    request_type = ResponseRequest
    encode = staticmethod(encode_conversation)

    async def whole(self) -> str:
        (answer,) = await self.answers.whole()
        return json.dumps(self._response(answer))

    async def events(self) -> AsyncIterator[str]:
        number = 0
        async for name, fields in self._named_events():
            event = {"type": name, "sequence_number": number, **fields}
            yield f"event: {name}\ndata: {json.dumps(event)}\n\n"
            number += 1

    async def _named_events(self) -> AsyncIterator[tuple[str, Json]]:
        answer = Delta()
        yield "response.created", {"response": self._response(answer)}
        try:
            async for _, delta in self.answers.deltas():
                for event in self._events_of(delta, answer):
                    yield event
                answer = answer.then(delta)
        except ApiError as error:
            yield "error", error.body["error"] | error.body
            return
        response = self._response(answer)
        yield f"response.{response['status']}", {"response": response}

    def _events_of(self, delta: Delta, earlier: Delta) -> Iterator[tuple[str, Json]]:
        """Yields the events that open, extend and close the items as one piece of the answer arrives."""
        answer = earlier.then(delta)
        index = int(bool(answer.thoughts))  # That of the message.
        if delta.thoughts:
            if not earlier.thoughts:
                yield from _opening(0, self._reasoning(""))
            yield "response.reasoning_text.delta", _place(0, self._reasoning(""), delta=delta.thoughts)
        if (delta.text or delta.finish_reason) and not earlier.text:
            if answer.thoughts:
                yield from _closing(0, self._reasoning(answer.thoughts))
            yield from _opening(index, self._message(Delta()))
        if delta.text:
            item = self._message(delta)
            log_probs = item["content"][0]["logprobs"]
            yield "response.output_text.delta", _place(index, item, delta=delta.text, logprobs=log_probs)
        if delta.finish_reason:
            yield from _closing(index, self._message(answer))

    def _response(self, answer: Delta) -> Json:
        read, written, thought = self.answers.token_counts()
        output = [self._reasoning(answer.thoughts)] if answer.thoughts else []
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.request.model,
            "alpha": self.answers.encoded.mix.alpha,
            "status": _status(answer),
            "incomplete_details": {"reason": "max_output_tokens"}
            if answer.finish_reason == "length"
            else None,
            "output": [*output, self._message(answer)] if answer.finish_reason else [],
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": thought},
                "total_tokens": read + written,
            },
        }

    def _reasoning(self, thoughts: str) -> Json:
        part = {"type": "reasoning_text", "text": thoughts}
        return {"id": f"rs_{self.id}", "type": "reasoning", "summary": [], "content": [part]}

    def _message(self, answer: Delta) -> Json:
        log_probs = self.log_prob_entries(answer.tokens) if self.request.top_logprobs else []
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": log_probs}
        item = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "content": [part]}
        return item | {"status": _status(answer)}


def _status(answer: Delta) -> str:
    return {None: "in_progress", "stop": "completed", "length": "incomplete"}[answer.finish_reason]


def _place(index: int, item: Json, **fields: Any) -> Json:
    return {"item_id": item["id"], "output_index": index, "content_index": 0, **fields}


def _opening(index: int, item: Json) -> Iterator[tuple[str, Json]]:
    yield "response.output_item.added", {"output_index": index, "item": item | {"content": []}}
    yield "response.content_part.added", _place(index, item, part=item["content"][0])


def _closing(index: int, item: Json) -> Iterator[tuple[str, Json]]:
    (part,) = item["content"]
    text = {"text": part["text"], "logprobs": part.get("logprobs", [])}
    yield f"response.{part['type']}.done", _place(index, item, **text)
    yield "response.content_part.done", _place(index, item, part=part)
    yield "response.output_item.done", {"output_index": index, "item": item}
