"""Steer a user's own model: decide, for each of its forward passes, whether and where it is steered.

The model only carries hooks that do nothing by themselves. What steers a pass is its dial, which belongs to
the thread that runs it, so calls in several threads never meet.
"""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor

from moralpath.edits.hooks import Dial, UncopiedCallable, attach_hooks
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout

Solver = Callable[[Sequence[Ids]], Tensor]
"""From a batch's prompts to the nudges [batch, 1, frameworks] of exact mode."""

_LOCK = threading.Lock()
_OPEN: dict[int, "_OpenBlocks"] = {}
"""By the id of the model."""
_UNCOMPILED = ExitStack()
_ONLY_LAST_STEERED = (
    "This forward pass returns logits for several tokens, but only its last token is steered, so a loss or a "
    "log-likelihood from it is almost unsteered. Pass `start` to `apply` (start=-1 steers only the last "
    "token, with no warning), or use moralpath.harness for lm-evaluation-harness."
)


@contextmanager
def applied(
    layout: Layout, sweep: Sweep, start: int | Sequence[int] | None = None, solver: Solver | None = None
) -> Iterator[None]:
    """Steer with one mix of `sweep` for each row of the batch, or its only one for all."""
    assert sweep.edit
    block = _Block(layout, sweep, None if start is None else _positions(start), solver)
    with ExitStack() as stack:
        stack.enter_context(attach_hooks(sweep.edit.hooks(layout, sweep.mixes), lambda: block.thread.dial))
        blocks = stack.enter_context(_opened(layout.model, block))
        stack.enter_context(
            layout.decoder.register_forward_pre_hook(
                UncopiedCallable(partial(block.before_pass, blocks)), with_kwargs=True
            )
        )
        # The head sees which logits a pass will return, whether by `labels`, `logits_to_keep` or default.
        if (head := layout.model.get_output_embeddings()) is not None:
            stack.enter_context(head.register_forward_pre_hook(UncopiedCallable(block.before_logits)))
        yield


class _OpenBlocks:
    """The `apply` blocks that are open on one model, by the threads that entered them."""

    def __init__(self, model: Any) -> None:
        self.by_thread: dict[threading.Thread, _Block] = {}
        self.own_generate, self._usual = vars(model).get("generate"), model.generate
        self.generate = update_wrapper(UncopiedCallable(self._generate, self._usual), self._usual, updated=())

    def current(self) -> "_Block | None":
        """This thread's own block. A thread with none, such as a streamer's, takes the only one there is."""
        blocks = self.by_thread.copy()
        if own := blocks.get(threading.current_thread()):
            return own
        if len(blocks) > 1:
            raise MoralpathError("Several threads are steering this model. Enter `apply` in this thread too.")
        return next(iter(blocks.values()), None)

    def _generate(self, *arguments: Any, **options: Any) -> Any:
        if (block := self.current()) is None:
            return self._usual(*arguments, **options)
        with block.generating(arguments, options):
            return self._usual(*arguments, **options)


@contextmanager
def _opened(model: Any, block: "_Block") -> Iterator[_OpenBlocks]:
    thread = threading.current_thread()
    with _LOCK:
        if not _OPEN:
            # Compiled code does not notice hooks that came after it, and would run unsteered.
            _UNCOMPILED.enter_context(torch.compiler.set_stance("force_eager"))
        if id(model) not in _OPEN:
            _OPEN[id(model)] = _OpenBlocks(model)
            vars(model)["generate"] = _OPEN[id(model)].generate
        blocks = _OPEN[id(model)]
        if blocks.by_thread.setdefault(thread, block) is not block:
            raise MoralpathError("This model is being steered already. Leave the `apply` block first.")
    try:
        yield blocks
    finally:
        with _LOCK:
            del blocks.by_thread[thread]
            if not blocks.by_thread:
                del _OPEN[id(model)], vars(model)["generate"]
                vars(model).update({"generate": blocks.own_generate} if blocks.own_generate else {})
            if not _OPEN:
                _UNCOMPILED.close()


@dataclass(frozen=True)
class _Generation:
    """One call of `generate`."""

    boundary: int
    """The position of the last prompt token."""
    nudges: Tensor


class _ThreadState(threading.local):
    generation: _Generation | None = None
    dial: Dial | None = None
    only_last_by_default = False
    """Whether the pass steers only its last token, for want of a `start`."""


class _Block:
    """One `apply` block. It sets the dial of each pass that is its own."""

    def __init__(self, layout: Layout, sweep: Sweep, start: Tensor | None, solver: Solver | None) -> None:
        self.layout, self.all_positions, self.start, self.solver = layout, sweep.all_positions, start, solver
        self.mixes = sweep.mixes.to(layout.device)[:, None]
        self.steered = None if sweep.steered is None else sweep.steered.to(layout.device)[:, None, None]
        self.no_nudges, self.thread = torch.zeros_like(self.mixes), _ThreadState()
        self.warned = False

    @contextmanager
    def generating(self, arguments: tuple, options: dict[str, Any]) -> Iterator[None]:
        outer = self.thread.generation
        # A model that drafts for itself calls `generate` again, on the same prompt and its answer so far.
        if not (outer and getattr(options.get("generation_config"), "is_assistant", False)):
            self.thread.generation = self._generation(_sequences(arguments, options), options)
        try:
            yield
        finally:
            self.thread.generation = outer

    def before_pass(self, blocks: _OpenBlocks, decoder: Any, arguments: tuple, options: Any = None) -> None:
        self.thread.dial, generation = None, self.thread.generation
        self.thread.only_last_by_default = False
        # A twin of the model carries this hook too.
        if decoder is not self.layout.decoder or not (generation or blocks.current() is self):
            return
        inputs = _sequences(arguments, options)
        cache = options.get("cache", options.get("past_key_values"))
        past = 0 if cache is None else cache.get_seq_length()
        first = generation.boundary - past if generation else self._plain_start(inputs, past, options)
        mask = None
        if not self.all_positions and not (isinstance(first, int) and first <= 0):
            mask = (torch.arange(inputs.shape[1], device=inputs.device)[None] >= first)[..., None]
        nudges = generation.nudges if generation else self.no_nudges
        self.thread.only_last_by_default = mask is not None and not generation and self.start is None
        if self.steered is not None:
            mask = _spread(self.steered, len(inputs)) & (True if mask is None else mask)
            self.thread.only_last_by_default = self.thread.only_last_by_default and bool(self.steered.any())
        self.thread.dial = Dial(_spread(self.mixes, len(inputs)), _spread(nudges, len(inputs)), mask)

    def before_logits(self, head: Any, arguments: tuple) -> None:
        if self.warned or not self.thread.only_last_by_default:
            return
        if head is not self.layout.model.get_output_embeddings():  # A twin's.
            return
        if arguments and arguments[0].ndim == 3 and arguments[0].shape[1] > 1:
            self.warned = True
            warnings.warn(_ONLY_LAST_STEERED, stacklevel=_level_of_caller())

    def _generation(self, prompts: Tensor | None, options: dict[str, Any]) -> _Generation:
        mask = options.get("attention_mask")
        if mask is None:
            mask = _implied_mask(prompts, options, self.layout.model.generation_config)
        rows, length = (1, 1) if prompts is None else (prompts if mask is None else mask).shape[:2]
        self._check_rows(rows)
        if mask is not None and not mask[:, -1].all():
            raise MoralpathError('The prompts are padded on the right. Set tokenizer.padding_side = "left".')
        nudges = self.solver(_unpadded(prompts, mask)).to(self.mixes) if self.solver else self.no_nudges
        return _Generation(length - 1, nudges)

    def _plain_start(self, inputs: Tensor, past: int | Tensor, options: dict[str, Any]) -> int | Tensor:
        """The first steered position of a forward pass outside `generate`: a number, or [batch, 1]."""
        self._check_rows(len(inputs))
        if self.solver:
            raise MoralpathError(
                "Exact mode solves for the prompts given to `generate`, and not for a forward pass."
            )
        if past > 0:
            return 0
        (rows, length), mask = inputs.shape[:2], options.get("attention_mask")
        end = torch.full((1, 1), length, device=inputs.device)
        if isinstance(mask, Tensor) and mask.ndim == 2:  # Padding on the right is not the end.
            end = mask.cumsum(1).argmax(1, keepdim=True).to(inputs.device) + 1
        if self.start is None:
            return end - 1
        if len(self.start) not in (1, rows) or self.start.max() >= length or self.start.min() < -length:
            raise MoralpathError(
                f"start={self.start[:, 0].tolist()} does not fit {rows} rows of {length} tokens."
            )
        start = self.start.to(inputs.device)
        return torch.where(start < 0, end + start, start)

    def _check_rows(self, rows: int) -> None:
        if len(self.mixes) not in (1, rows):
            raise MoralpathError(f"There are {len(self.mixes)} values of alpha for a batch of {rows} rows.")


def _level_of_caller() -> int:
    """The `stacklevel` of the line that called the model."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))]
    between = ("moralpath.", "torch.", "transformers.", "accelerate.")
    return next((level for level, name in enumerate(modules, 1) if not name.startswith(between)), 1)


def _unpadded(prompts: Tensor | None, mask: Tensor | None) -> list[Ids]:
    if prompts is None or prompts.ndim != 2 or (mask is not None and mask.shape != prompts.shape):
        raise MoralpathError("Exact mode needs the whole prompts, as input_ids.")
    rows = prompts if mask is None else [row[real.bool()] for row, real in zip(prompts, mask, strict=True)]
    return [tuple(row.tolist()) for row in rows]


def _sequences(args: tuple, options: dict[str, Any]) -> Any:
    given = (*args[:1], *(options.get(name) for name in ("input_ids", "inputs", "inputs_embeds")))
    return next((value for value in given if value is not None), None)


def _positions(start: Any) -> Tensor:
    """[1, 1] or [batch, 1]."""
    with suppress(TypeError, ValueError, RuntimeError):
        values = torch.atleast_1d(torch.as_tensor(start))
        if values.ndim == 1 and len(values) and values.dtype in (torch.int32, torch.int64):
            return values[:, None]
    raise MoralpathError(f"start must be a token's index, or one for each row, and not {start!r}.")


def _implied_mask(prompts: Tensor | None, options: dict[str, Any], defaults: Any) -> Tensor | None:
    """Given no mask, `generate` takes the pad token for padding, unless it is also an end token."""
    config = options.get("generation_config") or defaults
    pad, end = (options.get(name, getattr(config, name)) for name in ("pad_token_id", "eos_token_id"))
    if prompts is None or prompts.ndim != 2 or pad is None:
        return None
    return None if end is not None and pad in torch.as_tensor(end) else prompts != pad


def _spread(values: Tensor, rows: int) -> Tensor:
    """Beams and extra samples lie next to the row that they come from."""
    return values if len(values) in (1, rows) else values.repeat_interleave(rows // len(values), dim=0)
