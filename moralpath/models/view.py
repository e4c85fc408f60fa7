"""A model view: a private copy of a model's modules that shares the memory of its weights."""

from copy import deepcopy
from typing import Any

from torch import nn

from moralpath.models.kernels import use_fast_products

# These attributes lead back to a module or its config. accelerate, for one, gives each module a `forward`.
_REDIRECTED = ("_modules", "config", "forward", "_old_forward")


def model_view(model: nn.Module) -> Any:
    """Returns a frozen view in eval mode, whose hooks and config can change without the model noticing.

    A view may keep reordered copies of the weights, so make a new one after the weights change.
    """
    copies: dict[int, Any] = {id(module): object.__new__(type(module)) for module in model.modules()}
    for weight in model.parameters():
        # A quantised weight is frozen already, and has attributes that detaching would lose.
        if type(weight) is nn.Parameter or weight.requires_grad:
            copies[id(weight)] = nn.Parameter(weight.detach(), requires_grad=False)
    for module in model.modules():
        state = vars(module) | {"training": False}
        # Compiling a module, or its `forward`, leaves a function that would run the original.
        state.pop("_compiled_call_impl", None)
        if "support_avx512bf16_for_cpu" in state:  # bitsandbytes would repack the weight, without gradients.
            state["support_avx512bf16_for_cpu"] = False
        if hasattr(state.get("forward"), "_torchdynamo_orig_callable"):
            del state["forward"]
        for name, value in state.items():
            if name in _REDIRECTED:
                state[name] = deepcopy(value, copies)
            elif isinstance(value, dict | set):  # The hooks, and the tables of parameters and buffers.
                state[name] = value.copy()
        state["_parameters"] = {name: copies.get(id(old), old) for name, old in module._parameters.items()}
        vars(copies[id(module)]).update(state)
    use_fast_products(copies[id(model)])
    return copies[id(model)]
