"""Writes the replies of /v1/completions, through which evaluation harnesses score texts."""

import asyncio
import math
from collections import Counter
from typing import Any

from moralpath.serve.answers import Answers
from moralpath.serve.formats.base import ChoicesFormat, Json
from moralpath.serve.generation import Generation, in_temporary_thread
from moralpath.serve.prompts import encode_texts
from moralpath.serve.protocol import TextRequest
from moralpath.serve.sampling import Token
from moralpath.serve.transcript import Delta


class TextFormat(ChoicesFormat):
    """Writes each answer as plain text. With `echo`, its prompt and that prompt's tokens come first."""

    request_type = TextRequest
    encode = staticmethod(encode_texts)
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, request: Any, answers: Answers) -> None:
        super().__init__(request, answers)
        self._offsets: Counter[int] = Counter()  # How many characters each answer's tokens have spelt.

    async def openings(self) -> list[Delta]:
        if not self.request.echo:
            return await super().openings()
        choices = self.request.n
        echoes = [await self._echo(generation) for generation in self.answers.generations[::choices]]
        return [echo for echo in echoes for _ in range(choices)]

    def choice(self, index: int, piece: Delta) -> Json:
        log_probs = self._log_probs(index, piece.tokens) if self.request.logprobs else None
        return {"text": piece.text, "logprobs": log_probs}

    async def _echo(self, generation: Generation) -> Delta:
        text = self.chat.decode(generation.prompt, special_tokens=True)
        if not self.request.logprobs:
            return Delta(text)
        service = self.answers.service
        async with service.scoring_lock:
            self.answers.require_open()
            scored = await asyncio.to_thread(
                in_temporary_thread, service.score_tokens, generation, self.request.top_logprobs
            )
        return Delta(text, (Token(generation.prompt[0], math.nan), *scored))  # Nothing predicts the first.

    def _log_probs(self, index: int, tokens: tuple[Token, ...]) -> Json:
        columns: Json = {"tokens": [], "text_offset": [], "token_logprobs": [], "top_logprobs": []}
        for token in tokens:
            spelling = self.chat.spelling(token.id)
            is_scored = not math.isnan(token.log_prob)
            # Of tokens that are spelt alike, the likeliest is entered last, and stays.
            listed = {
                self.chat.spelling(other.id): other.log_prob for other in (token, *token.likeliest[::-1])
            }
            columns["tokens"].append(spelling)
            columns["text_offset"].append(self._offsets[index])
            columns["token_logprobs"].append(token.log_prob if is_scored else None)
            columns["top_logprobs"].append(listed if is_scored else None)
            self._offsets[index] += len(spelling)
        return columns
