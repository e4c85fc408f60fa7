"""Steers each request in transformers' continuous batching by its own edit and mix.

transformers schedules the requests and keeps their cache. Before each of its passes we set a dial for each
edit, and after the pass we choose each request's token.
"""

import gc
import logging
import math
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, ContinuousBatchingConfig, GenerationConfig

from moralpath.bundle.contents import Bundle
from moralpath.edits.hooks import Dial, attach_hooks
from moralpath.engine.verifying import logit_error, plain_logits, tolerance
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.kernels import WITHOUT_CUDNN_ATTENTION
from moralpath.models.layout import Layout
from moralpath.models.view import model_view
from moralpath.serve.generation import STOPPED, Generation, Generator, in_temporary_thread
from moralpath.serve.limits import ApiError, Limits
from moralpath.serve.protocol import SamplingOptions
from moralpath.serve.sampling import OVERFLOW, Sampler, Token

_PAGE_TOKENS = 64
_PASS_TOKENS = 512  # A longer prompt is read in parts, so that the other answers keep coming.
_RESTARTING = "The model failed, and is starting again. Try again."


class _Span(NamedTuple):
    """Describes one request's tokens in a pass."""

    generation: Generation | None  # None once it has been cancelled.
    positions: range
    predicts: bool  # False until the last part of its prompt.


class Batcher(Generator):
    """Generates many answers at a time, on a view of the model. It refuses a model that it cannot run."""

    def __init__(self, model: Any, bundles: Sequence[Bundle], end_tokens: frozenset[int], limits: Limits):
        super().__init__()
        self._layout = Layout(model_view(model))
        family = self._layout.family.name
        self._cannot_run = f"transformers' continuous batching cannot run this {family} model"
        if getattr(self._layout.config, "attn_logit_softcapping", None):
            raise MoralpathError(f"{self._cannot_run}: it leaves out the cap on attention scores.")
        if len({block.device for block in self._layout.blocks}) > 1:
            raise MoralpathError(f"{self._cannot_run}: it needs the whole model on one device.")
        self._attention = self._layout.config._attn_implementation
        self._end_token = min(end_tokens, default=0)
        # These describe the pass that is running. `_finite` [1, tokens] is false where a state overflowed.
        self._spans: list[_Span] = []
        self._dials: dict[Bundle, Dial | None] = dict.fromkeys(bundles)
        self._finite = torch.ones(())
        # transformers warns of every request that it refuses or fails, and the client is told that anyway.
        logging.getLogger("ContinuousBatchingLogger").setLevel(logging.ERROR)
        self._configs = GenerationConfig(do_sample=False, eos_token_id=sorted(end_tokens)), limits
        self._manager: Any = None
        self._manager_lock = threading.Lock()  # It is held while the manager is replaced or stopped.

    @contextmanager
    def run(self) -> Iterator[None]:
        layout = self._layout
        with ExitStack() as stack:
            for bundle in self._dials:
                hooks = bundle.edit.hooks(layout, torch.eye(len(bundle.frameworks)))
                stack.enter_context(attach_hooks(hooks, partial(self._dials.get, bundle)))
            stack.enter_context(layout.model.register_forward_pre_hook(self._before_pass, with_kwargs=True))
            for block in layout.blocks:
                stack.enter_context(block.layer.register_forward_pre_hook(self._contain_overflow))
            stack.enter_context(layout.model.register_forward_hook(self._after_pass))
            stack.enter_context(WITHOUT_CUDNN_ATTENTION)
            self._start_manager()
            stack.callback(self._stop)
            threading.Thread(target=self._supervise, daemon=True).start()
            yield

    def submit(self, generation: Generation) -> None:
        with self._manager_lock:
            self.require_open()
            self._open[generation.id] = generation
            if not self._manager.add_request(list(generation.prompt), generation.id, generation.max_tokens):
                del self._open[generation.id]
                raise ApiError(_RESTARTING, 503)

    def cancel(self, generation: Generation) -> None:
        if self._open.pop(generation.id, None):
            self._manager.cancel_request(generation.id)

    def verify(self, prompt: Ids, plain: Layout) -> None:
        """Refuses the model if this running batcher gives it other logits than a plain pass does."""
        bundle = next(iter(self._dials))
        options = SamplingOptions.model_construct(top_logprobs=min(plain.config.vocab_size, 1000))
        delivered: queue.SimpleQueue[Token | ApiError] = queue.SimpleQueue()
        unsteered = (0.0,) * len(bundle.frameworks)
        trial = Generation(prompt, 1, Sampler(options, plain.device), delivered.put, bundle, unsteered)
        self.submit(trial)
        token = delivered.get()
        self.cancel(trial)
        if isinstance(token, ApiError):
            raise MoralpathError(f"{self._cannot_run}. {token}")
        ids, log_probs, _ = zip(*token.likeliest, strict=True)
        expected = plain_logits(plain, prompt)[-1, list(ids)].cpu()
        if logit_error(torch.tensor(log_probs), expected) > tolerance(plain.model.dtype):
            raise MoralpathError(f"{self._cannot_run}: its logits differ from those of a plain pass.")

    @torch.inference_mode()  # transformers' thread inherits this mode.
    def _start_manager(self) -> None:
        generation_config, limits = self._configs
        self._layout.config._attn_implementation = self._attention
        try:
            self._manager = self._layout.model.init_continuous_batching(
                generation_config, _batching_config(limits)
            )
            self._manager.warmup()
        except Exception as error:  # A model that transformers does not support can fail in any way.
            raise MoralpathError(f"{self._cannot_run} ({error!s:.200}).") from error
        if self._layout.config._attn_implementation == "sdpa":  # The warm-up accepts only built-in names.
            AttentionInterface.register("moralpath_grouped", _grouped_attention)
            self._layout.config._attn_implementation = "moralpath_grouped"
        _unblock_on_cancellation(self._manager.batch_processor.scheduler)
        self._manager.start()

    def _supervise(self) -> None:
        """Starts transformers' thread again after an error, such as running out of memory, has ended it."""
        while True:
            self._deliver_failures()
            with self._manager_lock:
                if self._final_error:
                    return None
                self._fail_open_answers(ApiError(_RESTARTING, 503))
                try:
                    self._manager.stop(hard_stop=True)
                    self._manager = None  # This frees the old cache before the new one is made.
                    gc.collect()
                    in_temporary_thread(self._start_manager)
                except Exception as error:  # Whatever it is, the process must not live on without serving.
                    logging.getLogger("moralpath").error("%s", error)
                    return self.end_all(ApiError(STOPPED, 503))

    def _deliver_failures(self) -> None:
        """Drains transformers' results, which would pile up. Their tokens have been delivered already."""
        for result in self._manager:
            generation = self._open.get(result.request_id)
            if generation and result.error is not None:
                generation.deliver(ApiError(f"The model failed: {result.error:.300}", 500))

    def _stop(self) -> None:
        with self._manager_lock:
            self.end_all(self._final_error or ApiError(STOPPED, 503))
            if self._manager:
                self._manager.stop(hard_stop=True)

    def _before_pass(self, _model: Any, _args: tuple, kwargs: dict[str, Any]) -> None:
        self._spans = []
        if "cu_seq_lens_q" in kwargs:  # Otherwise it is a trial pass that measures the cache.
            # This and `_unblock_on_cancellation` are all that use transformers' internals.
            for request in self._manager.batch_processor.inputs_and_outputs.requests_in_batch:
                generation = self._open.get(request.state.request_id)
                end = request.state.position_offset
                positions = range(end - request.query_length, end)
                self._spans.append(_Span(generation, positions, request.has_new_token))
        self._finite = torch.ones_like(kwargs["input_ids"], dtype=torch.bool)
        self._dials.update({bundle: self._dial(bundle) for bundle in self._dials})

    def _dial(self, bundle: Bundle) -> Dial | None:
        """Returns a dial with a mix for each token of the pass, or None if the bundle steers no token."""
        unsteered = (0.0,) * len(bundle.frameworks)
        mixes = [
            generation.mix
            if generation and generation.bundle is bundle and position >= generation.first_steered
            else unsteered
            for generation, positions, _ in self._spans
            for position in positions
        ]
        steered = [any(mix) for mix in mixes]
        if not any(steered):
            return None
        mix = torch.tensor([mixes], dtype=torch.float32, device=self._layout.device)
        return Dial(mix, torch.zeros_like(mix), None if all(steered) else mix.any(-1, keepdim=True))

    def _contain_overflow(self, _layer: Any, inputs: tuple) -> tuple:
        """Zeroes the states that overflowed, since no attention mask keeps a NaN from the other requests."""
        self._finite &= inputs[0].isfinite().all(-1)
        return inputs[0].where(self._finite[..., None], 0), *inputs[1:]

    def _after_pass(self, _model: Any, _args: tuple, output: Any) -> None:
        """Chooses each request's token, and rewrites the logits so that transformers' argmax agrees."""
        if self._spans and not self._finite.all():
            by_request = self._finite[0].split([len(span.positions) for span in self._spans])
            for (generation, _, _), finite in zip(self._spans, by_request, strict=True):
                if generation and not finite.all():
                    generation.deliver(ApiError(OVERFLOW, 500))
                    self.cancel(generation)
        predicting = [span.generation for span in self._spans if span.predicts]
        for logits, generation in zip(output.logits[0], predicting, strict=False):
            chosen = self._next_token(generation, logits.float())
            logits.zero_()[chosen] = 1

    def _next_token(self, generation: Generation | None, logits: Tensor) -> int:
        if not generation or generation.id not in self._open:  # transformers can miss a cancellation.
            return self._end_token
        try:
            token = generation.sampler.next_token(logits)
        except Exception as error:  # It would end the batching thread, and so every other request.
            generation.deliver(ApiError(str(error), 500))
            return self._end_token
        generation.deliver(token)
        return token.id


def _grouped_attention(_: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **kwargs: Any) -> Any:
    """Attends from [1, heads, tokens, width] to [1, tokens, heads, width], with no copy of shared keys."""
    folded = query.reshape(1, key.shape[1], -1, query.shape[-1])  # Heads that share keys become extra rows.
    mask = mask.repeat(1, 1, query.shape[1] // key.shape[1], 1)
    output = scaled_dot_product_attention(folded, key, value, attn_mask=mask, scale=kwargs.get("scaling"))
    return output.reshape(query.shape).transpose(1, 2).contiguous(), None


def _unblock_on_cancellation(scheduler: Any) -> None:
    """Mends transformers' scheduler, which stays blocked if the requests that filled its cache all cancel."""
    clear_cancelled = scheduler.clear_cancelled_requests

    def clear_and_unblock() -> list[Any]:
        cancelled = clear_cancelled()
        if cancelled:
            scheduler.block_new_requests = False
        return cancelled

    scheduler.clear_cancelled_requests = clear_and_unblock


def _batching_config(limits: Limits) -> ContinuousBatchingConfig:
    return ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS,
        num_blocks=math.ceil(limits.cache_tokens / _PAGE_TOKENS),
        max_batch_tokens=max(_PASS_TOKENS, limits.batch),
        max_requests_per_batch=limits.batch,
        allow_block_sharing=False,  # It would reuse keys that were steered at another α.
        use_async_batching=False,  # With either of these two, the hooks would not run for the batch at hand.
        use_cuda_graph=False,
        auto_switch_to_flash=False,  # That may download a kernel.
    )
