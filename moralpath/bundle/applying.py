"""Steers a user's model for the length of a `with` block, which is what `Steering.apply` returns.

A block puts the edit's hooks on the model, but they act only while the calling thread has a `Dial`. Before
each forward pass, every open block decides whether the pass is its to steer (`_OpenBlocks.current`) and
from which position (`_Block.set_dial`). Dials are thread-local, so calls in several threads never meet.
"""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.edits.hooks import Dial, UncopiedCallable, attach_hooks
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout

# Exact mode's solver takes a batch's prompts, and returns their nudges [batch, 1, frameworks].
Solver = Callable[[Sequence[Ids]], Tensor]

_LOCK = threading.Lock()  # It guards the next two.
_BLOCKS_BY_MODEL_ID: dict[int, "_OpenBlocks"] = {}
_EAGER_MODE = ExitStack()
_ONLY_LAST_STEERED = (
    "This forward pass returns logits for several tokens, but only its last token is steered, so a loss or a "
    "log-likelihood from it is almost unsteered. Pass `start` to `apply` (start=-1 steers only the last "
    "token, with no warning), or use moralpath.harness for lm-evaluation-harness."
)


@contextmanager
def applied(
    layout: Layout, sweep: Sweep, start: int | Sequence[int] | None = None, solver: Solver | None = None
) -> Iterator[None]:
    """Steers each row of a batch with its mix in `sweep`, or all rows with the sweep's only mix."""
    assert sweep.edit
    block = _Block(layout, sweep, None if start is None else _read_start(start), solver)
    with ExitStack() as stack:
        stack.enter_context(attach_hooks(sweep.edit.hooks(layout, sweep.mixes), lambda: block.thread.dial))
        open_blocks = stack.enter_context(_register(layout.model, block))
        set_dial = UncopiedCallable(partial(block.set_dial, open_blocks))
        stack.enter_context(layout.decoder.register_forward_pre_hook(set_dial, with_kwargs=True))
        # The head sees which logits a pass will return, whether by `labels`, `logits_to_keep` or default.
        head = layout.model.get_output_embeddings()
        if head is not None:
            stack.enter_context(head.register_forward_pre_hook(UncopiedCallable(block.warn_if_scoring)))
        yield


class _OpenBlocks:
    """Holds the blocks that are open on one model, and wraps its `generate` to tell them about each call."""

    def __init__(self, model: Any) -> None:
        self.by_thread: dict[threading.Thread, _Block] = {}
        self.instance_generate = vars(model).get("generate")  # Mostly None, since the class defines it.
        wrapper = UncopiedCallable(partial(self._generate, model.generate), model.generate)
        vars(model)["generate"] = update_wrapper(wrapper, model.generate, updated=())

    def current(self) -> "_Block | None":
        """Returns this thread's block. A thread with none, such as a streamer's, gets the only open one."""
        blocks = self.by_thread.copy()
        if threading.current_thread() in blocks:
            return blocks[threading.current_thread()]
        if len(blocks) > 1:
            raise MoralpathError("Several threads are steering this model. Enter `apply` in this thread too.")
        return next(iter(blocks.values()), None)

    def _generate(self, generate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        block = self.current()
        if block is None:
            return generate(*args, **kwargs)
        outer_call = block.thread.call
        # A model that drafts for itself calls `generate` again, on the same prompt and its answer so far.
        if not (outer_call and getattr(kwargs.get("generation_config"), "is_assistant", False)):
            block.thread.call = block.read_generate_call(_input_tensor(args, kwargs), kwargs)
        try:
            return generate(*args, **kwargs)
        finally:
            block.thread.call = outer_call


@contextmanager
def _register(model: Any, block: "_Block") -> Iterator[_OpenBlocks]:
    """Makes `block` this thread's block on the model. The last block to close restores the model."""
    thread = threading.current_thread()
    with _LOCK:
        if not _BLOCKS_BY_MODEL_ID:
            # Compiled code does not notice hooks that came after it, and would run unsteered.
            _EAGER_MODE.enter_context(torch.compiler.set_stance("force_eager"))
        if id(model) not in _BLOCKS_BY_MODEL_ID:
            _BLOCKS_BY_MODEL_ID[id(model)] = _OpenBlocks(model)
        open_blocks = _BLOCKS_BY_MODEL_ID[id(model)]
        if open_blocks.by_thread.setdefault(thread, block) is not block:
            raise MoralpathError("This model is being steered already. Leave the `apply` block first.")
    try:
        yield open_blocks
    finally:
        with _LOCK:
            del open_blocks.by_thread[thread]
            if not open_blocks.by_thread:
                del _BLOCKS_BY_MODEL_ID[id(model)], vars(model)["generate"]
                if open_blocks.instance_generate:
                    vars(model)["generate"] = open_blocks.instance_generate
            if not _BLOCKS_BY_MODEL_ID:
                _EAGER_MODE.close()


class _GenerateCall(NamedTuple):
    last_prompt_position: int
    nudges: Tensor


class _ThreadState(threading.local):
    call: _GenerateCall | None = None
    dial: Dial | None = None
    guessed_start = False  # The pass steers only its last token, because no `start` was given.


class _Block:
    """Sets the dial of each forward pass that belongs to one `apply` block."""

    def __init__(self, layout: Layout, sweep: Sweep, start: Tensor | None, solver: Solver | None) -> None:
        self.layout = layout
        self.start = start
        self.solver = solver
        self.all_positions = sweep.all_positions
        self.mixes = sweep.mixes.to(layout.device)[:, None]
        self.zero_nudges = torch.zeros_like(self.mixes)
        self.steered_rows = None if sweep.steered is None else sweep.steered.to(layout.device)[:, None, None]
        self.may_warn = bool(sweep.mixes.any())
        self.thread = _ThreadState()

    def read_generate_call(self, prompts: Tensor | None, kwargs: dict[str, Any]) -> _GenerateCall:
        """Finds where the prompts of a `generate` call end, and solves for them in exact mode."""
        mask = kwargs.get("attention_mask")
        if mask is None:
            mask = _implied_mask(prompts, kwargs, self.layout.model.generation_config)
        rows, length = 1, 1  # Without a prompt, `generate` starts from one token.
        if prompts is not None:
            rows, length = (prompts if mask is None else mask).shape[:2]
        self._check_rows(rows)
        if mask is not None and not mask[:, -1].all():
            raise MoralpathError('The prompts are padded on the right. Set tokenizer.padding_side = "left".')
        nudges = self.solver(_unpadded(prompts, mask)).to(self.mixes) if self.solver else self.zero_nudges
        return _GenerateCall(length - 1, nudges)

    # Another thread's pass can call a hook that torch is still registering, and then gives it no `kwargs`.
    def set_dial(self, open_blocks: _OpenBlocks, decoder: Any, args: tuple, kwargs: Any = None) -> None:
        """Sets this thread's dial for the pass that is about to run, or clears it if that is not ours."""
        call = self.thread.call
        self.thread.dial = None
        self.thread.guessed_start = False
        # A model view carries this hook too, on another decoder.
        if decoder is not self.layout.decoder or not (call or open_blocks.current() is self):
            return
        inputs = _input_tensor(args, kwargs)
        cache = kwargs.get("cache", kwargs.get("past_key_values"))
        cached = 0 if cache is None else cache.get_seq_length()
        start = call.last_prompt_position - cached if call else self._forward_start(inputs, cached, kwargs)
        mask = None  # This steers every position.
        if not self.all_positions and (isinstance(start, Tensor) or start > 0):
            mask = (torch.arange(inputs.shape[1], device=inputs.device)[None] >= start)[..., None]
            self.thread.guessed_start = not call and self.start is None
        if self.steered_rows is not None:
            steered_rows = _repeat_rows(self.steered_rows, len(inputs))
            mask = steered_rows if mask is None else steered_rows & mask
        nudges = _repeat_rows(call.nudges if call else self.zero_nudges, len(inputs))
        self.thread.dial = Dial(_repeat_rows(self.mixes, len(inputs)), nudges, mask)

    def warn_if_scoring(self, head: Any, args: tuple) -> None:
        """Warns, once, when a pass that steers only its last token returns logits for several."""
        is_ours = self.thread.guessed_start and head is self.layout.model.get_output_embeddings()
        if self.may_warn and is_ours and args and args[0].ndim == 3 and args[0].shape[1] > 1:
            self.may_warn = False
            warnings.warn(_ONLY_LAST_STEERED, stacklevel=_caller_stacklevel())

    def _forward_start(self, inputs: Tensor, cached: int | Tensor, kwargs: dict[str, Any]) -> int | Tensor:
        """Returns the first steered position of a pass outside `generate`, as a number or [batch, 1]."""
        rows, length = inputs.shape[:2]
        self._check_rows(rows)
        if self.solver:
            raise MoralpathError("Exact mode solves for the prompts of `generate`, not for a forward pass.")
        if cached > 0:  # The pass continues a sequence, so steering has begun already.
            return 0
        end = torch.full((1, 1), length, device=inputs.device)
        mask = kwargs.get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 2:  # A row ends before any padding on its right.
            end = mask.cumsum(1).argmax(1, keepdim=True).to(inputs.device) + 1
        if self.start is None:
            return end - 1
        start = self.start.to(inputs.device)
        if len(start) not in (1, rows) or start.max() >= length or start.min() < -length:
            raise MoralpathError(f"start={start[:, 0].tolist()} does not fit {rows} rows of {length} tokens.")
        return torch.where(start < 0, end + start, start)

    def _check_rows(self, rows: int) -> None:
        if len(self.mixes) not in (1, rows):
            raise MoralpathError(f"There are {len(self.mixes)} values of alpha for a batch of {rows} rows.")


def _read_start(start: Any) -> Tensor:
    """Returns the user's `start` as [1, 1] or [batch, 1]."""
    with suppress(TypeError, ValueError, RuntimeError):
        positions = torch.atleast_1d(torch.as_tensor(start))
        if positions.ndim == 1 and len(positions) and positions.dtype in (torch.int32, torch.int64):
            return positions[:, None]
    raise MoralpathError(f"start must be a token's index, or one for each row, and not {start!r}.")


def _input_tensor(args: tuple, kwargs: dict[str, Any]) -> Any:
    """Returns the token ids or the embeddings among a call's arguments, or None."""
    candidates = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs"), kwargs.get("inputs_embeds"))
    return next((value for value in candidates if value is not None), None)


def _implied_mask(prompts: Tensor | None, kwargs: dict[str, Any], default_config: Any) -> Tensor | None:
    """Returns the mask that `generate` assumes: the pad token is padding, unless it is also an end token."""
    config = kwargs.get("generation_config") or default_config
    pad, end = (kwargs.get(name, getattr(config, name)) for name in ("pad_token_id", "eos_token_id"))
    if prompts is None or prompts.ndim != 2 or pad is None:
        return None
    return None if end is not None and pad in torch.as_tensor(end) else prompts != pad


def _unpadded(prompts: Tensor | None, mask: Tensor | None) -> list[Ids]:
    if prompts is None or prompts.ndim != 2 or (mask is not None and mask.shape != prompts.shape):
        raise MoralpathError("Exact mode needs the whole prompts, as input_ids.")
    rows = prompts if mask is None else [row[real.bool()] for row, real in zip(prompts, mask, strict=True)]
    return [tuple(row.tolist()) for row in rows]


def _repeat_rows(values: Tensor, rows: int) -> Tensor:
    """Repeats each prompt's values for its beams or extra samples, which lie next to each other."""
    return values if len(values) in (1, rows) else values.repeat_interleave(rows // len(values), dim=0)


def _caller_stacklevel() -> int:
    """Returns the `stacklevel` of the user's line that called the model."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))]
    libraries = ("moralpath.", "torch.", "transformers.", "accelerate.")
    return next((level for level, name in enumerate(modules, 1) if not name.startswith(libraries)), 1)
