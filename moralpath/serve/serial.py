"""Generates one answer at a time with `generate`, for the models that continuous batching cannot run."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from moralpath.bundle.applying import applied
from moralpath.bundle.block import BlockOptions
from moralpath.engine import Sweep
from moralpath.models.layout import Layout
from moralpath.models.view import model_view
from moralpath.serve.generation import STOPPED, Generation, Generator
from moralpath.serve.limits import ApiError


class SerialGenerator(Generator):
    """Takes the answers in the order in which they came, on a view of the model."""

    def __init__(self, model: Any, end_tokens: frozenset[int]) -> None:
        super().__init__()
        self._layout = Layout(model_view(model))
        self._end_token = min(end_tokens, default=0)
        # The checkpoint's own settings, such as a repetition penalty, would change the logits.
        self._layout.model.generation_config = GenerationConfig(
            eos_token_id=sorted({self._end_token, *end_tokens}), pad_token_id=self._end_token, use_cache=True
        )
        self._waiting: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()

    @contextmanager
    def run(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.end_all(self._final_error or ApiError(STOPPED, 503))
            self._waiting.put(None)
            thread.join()

    def submit(self, generation: Generation) -> None:
        self.require_open()
        self._open[generation.id] = generation
        self._waiting.put(generation)

    def _work(self) -> None:
        while generation := self._waiting.get():
            try:
                if generation.id in self._open:
                    self._generate(generation)
            except Exception as error:  # It would end this thread, and so every later request.
                logging.getLogger("moralpath").error("%s", error)
                generation.deliver(ApiError(f"The model failed: {error!s:.300}", 500))

    def _generate(self, generation: Generation) -> None:
        prompt = torch.tensor([generation.prompt], device=self._layout.device)
        sweep = Sweep.over(generation.bundle.edit, [generation.mix], False)
        with applied(self._layout, sweep, BlockOptions(generation.first_steered)):
            self._layout.model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=generation.max_tokens,
                logits_processor=[partial(self._choose_token, generation)],
            )

    def _choose_token(self, generation: Generation, _ids: Tensor, logits: Tensor) -> Tensor:
        """Samples the next token, and returns logits [1, vocabulary] of which it is the largest."""
        chosen = self._end_token
        if generation.id in self._open:
            token = generation.sampler.next_token(logits[0].float())
            generation.deliver(token)
            chosen = token.id
        forced = torch.zeros_like(logits)
        forced[0, chosen] = 1
        return forced
