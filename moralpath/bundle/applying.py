"""Steers a user's model for the length of a `with` block, which is what `Steering.apply` returns.

A block puts the edit's hooks on the model, but they act only while the calling thread has a `Dial`. Before
each forward pass, every open block decides whether the pass is its to steer (`_OpenBlocks.current`) and
from which position (`SteeringBlock.set_dial`). Dials are thread-local, so threads never meet.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, update_wrapper
from typing import Any

import torch

from moralpath.bundle.block import BlockOptions, SteeringBlock, input_tensor
from moralpath.edits.hooks import UncopiedCallable, attach_hooks
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError
from moralpath.models.layout import Layout

_LOCK = threading.Lock()  # It guards the next two.
_BLOCKS_BY_MODEL_ID: dict[int, "_OpenBlocks"] = {}
_EAGER_MODE = ExitStack()


@contextmanager
def applied(layout: Layout, sweep: Sweep, options: BlockOptions = BlockOptions()) -> Iterator[None]:
    """Steers each row of a batch with its mix in `sweep`, or all rows with the sweep's only mix."""
    assert sweep.edit
    hooks = list(sweep.edit.hooks(layout, sweep.mixes))
    block = SteeringBlock(layout, sweep, options, any(hook.module is layout.model for hook in hooks))
    with ExitStack() as stack:
        stack.enter_context(attach_hooks(hooks, lambda: block.thread.dial))
        open_blocks = stack.enter_context(_register(layout.model, block))
        for register, hook in (
            (layout.model.register_forward_pre_hook, block.note_model_call),
            (layout.decoder.register_forward_pre_hook, partial(block.set_dial, open_blocks.current)),
            (layout.decoder.register_forward_hook, block.mark_cache),
        ):
            stack.enter_context(register(UncopiedCallable(hook), with_kwargs=True))
        # The head sees which logits a pass will return, whether by `labels`, `logits_to_keep` or default.
        head = layout.model.get_output_embeddings()
        if head is not None:
            stack.enter_context(head.register_forward_pre_hook(UncopiedCallable(block.refuse_blind_scoring)))
        yield


class _OpenBlocks:
    """Holds the blocks that are open on one model, and wraps its `generate` to tell them about each call."""

    def __init__(self, model: Any) -> None:
        self.by_thread: dict[threading.Thread, SteeringBlock] = {}
        self.instance_generate = vars(model).get("generate")  # Mostly None, since the class defines it.
        wrapper = UncopiedCallable(partial(self._generate, model.generate), model.generate)
        vars(model)["generate"] = update_wrapper(wrapper, model.generate, updated=())

    def current(self) -> SteeringBlock | None:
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
            block.thread.call = block.read_generate_call(input_tensor(args, kwargs), kwargs)
        try:
            return generate(*args, **kwargs)
        finally:
            block.thread.call = outer_call


@contextmanager
def _register(model: Any, block: SteeringBlock) -> Iterator[_OpenBlocks]:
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
