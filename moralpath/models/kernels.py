"""Faster float32 products on a CPU, for the frozen models that moralpath loads itself.

torch hands float32 to MKL, which leaves an AMD processor's AVX-512 unused, and is slow on a few rows.
oneDNN, also part of torch, has neither fault.
"""

import math
import os
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

# Below these sizes memory or the call itself sets the pace, and oneDNN gains nothing.
_LEAST_ROWS, _LEAST_WEIGHTS = 2, 2**16
# Without AVX-512, MKL is the faster from this many rows on.
_MOST_ROWS = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
# oneDNN, and torch's wrapper of it, each keep a kernel for every shape. At their 1,024 that takes 0.4 GB.
_KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}
# A model up to this size gets a second copy of its weights, once it is fed few rows at a time.
_MOST_REORDERED_BYTES, _DECODING_ROWS = 2 * 2**30, 64
_REORDERED = WeakIdKeyDictionary()


def use_onednn(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available():
        return
    for variable, capacity in _KERNEL_CACHES.items():
        os.environ.setdefault(variable, capacity)
    # A forward of the instance's own is accelerate's, which moves tensors between devices.
    plain = [own for own in model.modules() if type(own) is nn.Linear and "forward" not in vars(own)]
    layers = [layer for layer in plain if _gains(layer.weight)]
    small = sum(layer.weight.nbytes for layer in layers) <= _MOST_REORDERED_BYTES
    for layer in layers:
        vars(layer)["forward"] = MethodType(_reordered_linear if small else _linear, layer)


def _gains(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _product(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


class _FrozenProduct(torch.autograd.Function):
    """oneDNN's product has no gradient of its own. This gives the one with respect to the states."""

    @staticmethod
    def forward(context: Any, states: Tensor, module: nn.Linear) -> Tensor:
        context.weight = module.weight
        return _product(states, module.weight, module.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _product(gradient, context.weight.t()), None


def _linear(module: nn.Linear, states: Tensor, weight: Tensor | None = None) -> Tensor:
    trained = torch.is_grad_enabled() and any(own.requires_grad for own in module.parameters())
    if trained or not _LEAST_ROWS <= states.numel() // module.in_features < _MOST_ROWS:
        return nn.Linear.forward(module, states)
    if torch.is_grad_enabled() and states.requires_grad:
        return _FrozenProduct.apply(states, module)
    return _product(states, module.weight if weight is None else weight, module.bias)


def _reordered_linear(module: nn.Linear, states: Tensor) -> Tensor:
    """oneDNN reorders the weight in every call, which is up to half of a decoding step. Keep the result."""
    decoding = not torch.is_grad_enabled() and states.numel() // module.in_features < _DECODING_ROWS
    if decoding and module.weight not in _REORDERED:
        _REORDERED[module.weight] = torch.ops.mkldnn._reorder_linear_weight(
            module.weight.detach(), _DECODING_ROWS
        )
    return _linear(module, states, _REORDERED.get(module.weight))
