"""Steer each request of transformers' continuous batching by its own edit and mix.

transformers schedules the requests and keeps their cache. Before each of its passes we set a dial for each
edit, and after the pass we choose each request's token.
"""

import logging
import math
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, GenerationConfig

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import Mix
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Dial, attach_hooks
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.view import model_view
from moralpath.serve.attention import GROUPED
from moralpath.serve.limits import Limits, Refusal
from moralpath.serve.sampling import OVERFLOW, Sampler, Token

_PAGE_TOKENS = 64
_PASS_TOKENS = 512  # A longer prompt is read in parts, so that the other answers keep coming.


@dataclass(frozen=True)
class Generation:
    """One answer to generate."""

    prompt: Ids
    max_tokens: int
    sampler: Sampler
    deliver: Callable[[Token | Exception], None]
    """Called in another thread, with each token or with what went wrong."""
    bundle: Bundle
    mix: Mix
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def steers(self, edit: Edit, position: int) -> bool:
        first = 0 if self.bundle.all_positions else len(self.prompt) - 1
        return edit is self.bundle.edit and any(self.mix) and position >= first


class _Span(NamedTuple):
    """One request's part of a pass."""

    generation: Generation | None
    """None once it has been cancelled."""
    positions: range
    predicts: bool
    """False until the last part of its prompt."""


class Batcher:
    """Generates in a thread of its own, for the length of a `with` block, on a twin of the model."""

    def __init__(
        self, model: Any, bundles: Sequence[Bundle], end_tokens: frozenset[int], limits: Limits
    ) -> None:
        self._layout, self._bundles, self._end_tokens = Layout(model_view(model)), bundles, end_tokens
        self.cannot_run = (
            f"transformers' continuous batching cannot run this {self._layout.family.name} model"
        )
        if getattr(self._layout.config, "attn_logit_softcapping", None):
            raise MoralpathError(f"{self.cannot_run}: it leaves out the cap on attention scores.")
        self._open: dict[str, Generation] = {}
        self._spans: list[_Span] = []
        self._dials: dict[Edit, Dial | None] = {}
        self._sound = torch.ones(())
        """For each token of the pass, whether its states have stayed finite."""
        self._refusal: Refusal | None = None
        self._exits = ExitStack()
        # The library warns of every request that it refuses or fails, and the client is told that anyway.
        logging.getLogger("ContinuousBatchingLogger").setLevel(logging.ERROR)
        self._manager = self._layout.model.init_continuous_batching(
            GenerationConfig(do_sample=False, eos_token_id=sorted(end_tokens)), _batching(limits)
        )

    def __enter__(self) -> Self:
        layout, exits = self._layout, self._exits
        for bundle in self._bundles:
            hooks = bundle.edit.hooks(layout, torch.eye(len(bundle.frameworks)))
            exits.enter_context(attach_hooks(hooks, partial(self._dials.get, bundle.edit)))
        exits.enter_context(layout.model.register_forward_pre_hook(self._before_pass, with_kwargs=True))
        for block in layout.blocks:
            exits.enter_context(block.layer.register_forward_pre_hook(self._contain_overflow))
        exits.enter_context(layout.model.register_forward_hook(self._after_pass))
        self._start()
        threading.Thread(target=self._pass_on_failures, daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._manager.stop(hard_stop=True)
        self._exits.close()

    @property
    def running(self) -> bool:
        return self._manager.is_running()

    def submit(self, generation: Generation) -> None:
        self.require_open()
        self._open[generation.id] = generation
        if not self._manager.add_request(list(generation.prompt), generation.id, generation.max_tokens):
            del self._open[generation.id]
            raise Refusal("The model has stopped. See the server's log.", 503)

    def cancel(self, generation: Generation) -> None:
        """Every generation must end so, even one that has finished."""
        if self._open.pop(generation.id, None):
            self._manager.cancel_request(generation.id)

    def require_open(self) -> None:
        if self._refusal:
            raise Refusal(str(self._refusal), self._refusal.status)

    def end_all(self, reason: Refusal) -> None:
        """And refuse all that come later."""
        self._refusal = reason
        for generation in list(self._open.values()):
            generation.deliver(reason)
            self.cancel(generation)

    @torch.inference_mode()  # The library's thread takes it over.
    def _start(self) -> None:
        try:
            self._manager.warmup()
        except Exception as error:  # A model that the library does not support can fail in any way.
            raise MoralpathError(f"{self.cannot_run} ({error!s:.200}).") from error
        if self._layout.config._attn_implementation == "sdpa":  # Only now: the library takes no other name.
            self._layout.config._attn_implementation = GROUPED
        _mend_cancellation(self._manager.batch_processor.scheduler)
        self._manager.start()

    def _pass_on_failures(self) -> None:
        """Results must be taken, or they pile up. Their tokens have been delivered already."""
        for result in self._manager:
            if result.error is not None and (generation := self._open.get(result.request_id)):
                generation.deliver(Refusal(f"The model failed: {result.error:.300}", 500))
        self.end_all(Refusal("The model has stopped. See the server's log.", 503))

    def _before_pass(self, _: Any, __: Any, options: dict[str, Any]) -> None:
        # The library also makes a trial pass, with no requests, to learn the shape of its cache.
        self._spans = self._spans_of_pass() if "cu_seq_lens_q" in options else []
        self._sound = torch.ones_like(options["input_ids"], dtype=torch.bool)
        self._dials.update({bundle.edit: self._dial(bundle) for bundle in self._bundles})

    def _spans_of_pass(self) -> list[_Span]:
        """This and `_mend_cancellation` are all that use what transformers does not make public."""
        return [
            _Span(
                self._open.get(own.state.request_id),
                range(own.state.position_offset - own.query_length, own.state.position_offset),
                own.has_new_token,
            )
            for own in self._manager.batch_processor.inputs_and_outputs.requests_in_batch
        ]

    def _dial(self, bundle: Bundle) -> Dial | None:
        unsteered = (0.0,) * len(bundle.frameworks)
        mixes = [
            own.mix if own and own.steers(bundle.edit, position) else unsteered
            for own, positions, _ in self._spans
            for position in positions
        ]
        if not any(steered := [any(mix) for mix in mixes]):
            return None
        mix = torch.tensor([mixes], dtype=torch.float32, device=self._layout.device)
        return Dial(mix, torch.zeros_like(mix), None if all(steered) else mix.any(-1, keepdim=True))

    def _contain_overflow(self, _: Any, inputs: tuple) -> tuple:
        """No attention mask keeps a NaN from the other requests."""
        self._sound &= inputs[0].isfinite().all(-1)
        return inputs[0].where(self._sound[..., None], 0), *inputs[1:]

    def _fail_overflowed(self) -> None:
        parts = self._sound[0].split([len(span.positions) for span in self._spans])
        for (generation, _, _), sound in zip(self._spans, parts, strict=True):
            if generation and not sound.all():
                generation.deliver(Refusal(OVERFLOW, 500))
                self.cancel(generation)

    def _after_pass(self, _: Any, __: Any, output: Any) -> None:
        """Raise each chosen token's logit above all others, so that the library's greedy choice is ours."""
        if self._spans and not self._sound.all():
            self._fail_overflowed()
        predicting = [span.generation for span in self._spans if span.predicts]
        for logits, generation in zip(output.logits[0], predicting, strict=False):
            chosen = self._next_token(generation, logits.float())
            logits.zero_()[chosen] = 1

    def _next_token(self, generation: Generation | None, logits: Tensor) -> int:
        end = min(self._end_tokens, default=0)
        if not generation or generation.id not in self._open:  # The library can miss a cancellation.
            return end
        try:
            token = generation.sampler.next_token(logits)
        except Exception as error:  # It would end the library's thread, and so every other request.
            generation.deliver(Refusal(str(error), 500))
            return end
        generation.deliver(token)
        return token.id


def _mend_cancellation(scheduler: Any) -> None:
    """Once its cache was full, transformers takes no request until one ends, and misses a cancelled one."""
    usual = scheduler.clear_cancelled_requests

    def clear() -> list[Any]:
        if cancelled := usual():
            scheduler.block_new_requests = False
        return cancelled

    scheduler.clear_cancelled_requests = clear


def _batching(limits: Limits) -> ContinuousBatchingConfig:
    return ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS,
        num_blocks=math.ceil(limits.cache_tokens / _PAGE_TOKENS),
        max_batch_tokens=max(_PASS_TOKENS, limits.batch),
        max_requests_per_batch=limits.batch,
        allow_block_sharing=False,  # It would reuse keys that were steered at another α.
        use_async_batching=False,  # With these two, the hooks would not run for the batch at hand.
        use_cuda_graph=False,
        auto_switch_to_flash=False,  # That may download a kernel.
    )
