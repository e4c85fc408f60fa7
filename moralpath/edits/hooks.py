"""Connects an edit to a model, through hooks that act only on a forward pass that has a dial."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Dial:
    """Says how one forward pass is steered. Passes in other threads have dials of their own."""

    mix: Tensor
    """Each token's weights over N frameworks. It broadcasts to [batch, tokens, N]."""
    nudge: Tensor
    """Nats that a clamp adds to each framework's logit, shaped like `mix`. Only solvers set them."""
    mask: Tensor | None = None
    """The steered positions, [batch, tokens, 1]. None means all of them."""
    notes: dict[Hashable, Any] = field(default_factory=dict)
    """Values that a hook leaves for later hooks of the same pass."""

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """Computes a value once in this pass, for all the layers that need it."""
        if name not in self.notes:
            self.notes[name] = compute()
        return self.notes[name]

    def to(self, device: torch.device) -> "Dial":
        """Returns the dial on a device, copying it at most once."""
        if self.mix.device == device:
            return self
        if device not in self.notes:
            mask = None if self.mask is None else self.mask.to(device)
            self.notes[device] = Dial(self.mix.to(device), self.nudge.to(device), mask)
        return self.notes[device]

    def choose(self, steered: Tensor, plain: Tensor) -> Tensor:
        """Returns `steered` at the steered positions, and `plain` at the others."""
        if self.mask is None:
            return steered
        # In its later layers, Gemma 4 drops all but the last tokens, whose logits are wanted.
        return torch.where(self.mask[..., -plain.shape[-2] :, :].to(plain.device), steered, plain)


class Hook(NamedTuple):
    """Names one place at which an edit reads or changes a pass."""

    module: nn.Module
    side: Literal["input", "output"]
    change: Callable[[Dial, Any, dict[str, Any]], Any]
    """Takes the dial, the module's first input or output, and its keywords. Returns a new value or None."""
    intact: int
    """How many of the model's first layers it leaves as they are. A sweep computes those only once."""


@contextmanager
def attach_hooks(hooks: Iterable[Hook], current: Callable[[], Dial | None]) -> Iterator[None]:
    """Registers the hooks for the length of a block. They do nothing while `current` returns no dial."""
    with ExitStack() as stack:
        for hook in hooks:
            call = UncopiedCallable(partial(_run_hook, hook, current))
            if hook.side == "input":
                stack.enter_context(hook.module.register_forward_pre_hook(call, with_kwargs=True))
            else:  # It goes first, so that whoever records hidden states sees the steered ones.
                stack.enter_context(hook.module.register_forward_hook(call, with_kwargs=True, prepend=True))
        yield


def _run_hook(hook: Hook, current: Callable[[], Dial | None], module: nn.Module, *arguments: Any) -> Any:
    # A model view carries this hook too, on another module.
    dial = current() if module is hook.module else None
    if dial is None:
        return None
    inputs, keywords, *output = arguments
    if output:
        return hook.change(dial, output[0], keywords)
    changed = hook.change(dial, inputs[0], keywords)
    return None if changed is None else ((changed, *inputs[1:]), keywords)


def _do_nothing(*_: Any, **__: Any) -> None:
    return None


def _identity(value: T) -> T:
    return value


class UncopiedCallable:
    """Wraps a function that is put on a user's model. A copy or a pickle of the model gets `fallback`."""

    def __init__(self, function: Callable[..., Any], fallback: Callable[..., Any] = _do_nothing) -> None:
        self._function = function
        self._fallback = fallback

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return _identity, (self._fallback,)
