"""Faster float32 products on a CPU, for the models that moralpath loads itself.

torch hands float32 to MKL, which leaves an AMD processor's AVX-512 unused, and is slow on a few rows.
oneDNN, also part of torch, has neither fault.
"""

import math
import os
from types import MethodType

import torch
from torch import Tensor, nn

# Below these sizes memory or the call itself sets the pace, and oneDNN gains nothing.
_LEAST_ROWS, _LEAST_WEIGHTS = 4, 2**16
# Without AVX-512, MKL is the faster from this many rows on.
_MOST_ROWS = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
# oneDNN, and torch's wrapper of it, each keep a kernel for every shape. At their 1,024 that takes 0.4 GB.
_KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


def use_onednn(model: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available():
        return
    for variable, capacity in _KERNEL_CACHES.items():
        os.environ.setdefault(variable, capacity)
    for module in model.modules():
        # A forward of the instance's own is accelerate's, which moves tensors between devices.
        if type(module) is nn.Linear and "forward" not in vars(module) and _gains(module.weight):
            vars(module)["forward"] = MethodType(_linear, module)


def _gains(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _linear(module: nn.Linear, states: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not _LEAST_ROWS <= states.numel() // module.in_features < _MOST_ROWS:
        return nn.Linear.forward(module, states)
    return torch.ops.mkldnn._linear_pointwise(states, module.weight, module.bias, "none", [], "")
