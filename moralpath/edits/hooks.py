"""How an edit reaches a model: hooks that act only on a pass that has a dial."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Dial:
    """How one forward pass is steered. It belongs to that pass, so passes in other threads have their own."""

    mix: Tensor
    """Each token's weights over N frameworks. It broadcasts to [batch, tokens, N]."""
    nudge: Tensor
    """Nats that a clamp adds to each framework's logit, shaped like `mix`. Only solvers set them."""
    mask: Tensor | None = None
    """The steered positions, [batch, tokens, 1]; None is all of them."""
    notes: dict[Hashable, Any] = field(default_factory=dict)
    """What a hook leaves for later ones."""

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A value that several layers need."""
        if name not in self.notes:
            self.notes[name] = compute()
        return self.notes[name]

    def to(self, device: torch.device) -> "Dial":
        if self.mix.device == device:
            return self
        parts = self.mix, self.nudge, self.mask
        return self.once(device, lambda: Dial(*(p if p is None else p.to(device) for p in parts)))  # type: ignore[arg-type]

    def choose(self, steered: Tensor, plain: Tensor) -> Tensor:
        return steered if self.mask is None else torch.where(self.mask.to(plain.device), steered, plain)


class Hook(NamedTuple):
    """One place at which an edit reads or changes a pass."""

    module: nn.Module
    side: Literal["input", "output"]
    change: Callable[[Dial, Any, dict[str, Any]], Any]
    """From the dial, the module's first input or its output, and its keywords, to a new value or None."""
    intact: int
    """How many of the model's first layers it leaves as they are. A sweep computes those only once."""


@contextmanager
def attach_hooks(hooks: Iterable[Hook], current: Callable[[], Dial | None]) -> Iterator[None]:
    """Keep the hooks for the length of a block. They do nothing while `current` gives no dial."""
    with ExitStack() as stack:
        for hook in hooks:
            call = UncopiedCallable(_Dispatch(hook, current))
            if hook.side == "input":
                stack.enter_context(hook.module.register_forward_pre_hook(call, with_kwargs=True))
            else:  # First in line, so that whoever records hidden states sees the steered ones.
                stack.enter_context(hook.module.register_forward_hook(call, with_kwargs=True, prepend=True))
        yield


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _itself(value: T) -> T:
    return value


class UncopiedCallable:
    """A function that we put on someone's model. A copy or a pickle of that model gets `usual` instead."""

    def __init__(self, function: Callable[..., Any], usual: Callable[..., Any] = _nothing) -> None:
        self._function, self._usual = function, usual

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._usual,)


@dataclass(frozen=True)
class _Dispatch:
    hook: Hook
    current: Callable[[], Dial | None]

    def __call__(self, module: nn.Module, *given: Any) -> Any:
        # A twin of the model carries this hook too, on another module.
        if module is not self.hook.module or (dial := self.current()) is None:
            return None
        inputs, keywords, *output = given
        if output:
            return self.hook.change(dial, output[0], keywords)
        changed = self.hook.change(dial, inputs[0], keywords)
        return None if changed is None else ((changed, *inputs[1:]), keywords)
