"""A private copy of a model's modules, on the very same weights."""

from copy import deepcopy
from typing import Any

from torch import nn

# These lead back to a module or its config: accelerate, for one, gives each module a `forward` of its own.
_REDIRECTED = ("_modules", "config", "forward", "_old_forward")


def model_view(model: nn.Module) -> Any:
    """A model whose hooks and config can change without its owner, or another thread, noticing."""
    modules = list(model.modules())
    twins: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    for module in modules:
        # `module.compile()` leaves a call that runs the original.
        state = {name: value for name, value in vars(module).copy().items() if name != "_compiled_call_impl"}
        if hasattr(state.get("forward"), "_torchdynamo_orig_callable"):  # So does compiling its `forward`.
            del state["forward"]
        for name, value in state.items():
            if name in _REDIRECTED:
                state[name] = deepcopy(value, twins)
            elif isinstance(value, dict | set):  # The hooks, and the tables of parameters and buffers.
                state[name] = value.copy()
        vars(twins[id(module)]).update(state)
    return twins[id(model)]
