"""Chooses the kernels of a model view: faster products on a CPU, and no cuDNN attention on a GPU.

torch hands float32 to MKL, which leaves an AMD processor's AVX-512 unused and is slow on a few rows.
oneDNN, which is also part of torch, has neither fault. On a processor without bfloat16 instructions, torch's
own product in that dtype takes three to five times as long as one in float32.
"""

import math
import os
import threading
from typing import Any

import torch
from torch import Tensor, nn

# Below these sizes, memory or the call itself sets the pace, and oneDNN gains nothing.
_MIN_ROWS = 2
_MIN_WEIGHTS = 2**16
# Without AVX-512, MKL is the faster from this many rows on.
_MAX_ROWS = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
# oneDNN reorders the weight in every call, which takes up to half of a decoding step. A small model keeps
# reordered copies, but only after so many steps in a row that they are likely to repay the time they take.
_MAX_REORDERED_BYTES = 2 * 2**30
_DECODING_ROWS = 64
_STEPS_BEFORE_REORDERING = 16
# A slice of so many weights stays in the processor's cache once it is widened, which pays from so many rows.
_WEIGHTS_PER_SLICE = 2**20
_MIN_WIDENED_ROWS = 6


def use_fast_products(view: nn.Module) -> None:
    """Gives the view's large linear layers on the CPU the fastest product for their dtype."""
    if not torch.backends.mkldnn.is_available():
        return
    _use_onednn(_large_cpu_layers(view, torch.float32))
    if not _has_bfloat16_instructions():
        for layer in _large_cpu_layers(view, torch.bfloat16):
            layer.__class__ = _WideningLinear


def _has_bfloat16_instructions() -> bool:
    # oneDNN claims bfloat16 on every processor with AVX-512, and emulates it on the older ones.
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _use_onednn(layers: list[Any]) -> None:
    # oneDNN, and torch's wrapper of it, each keep a kernel for every shape. Their default 1,024 take 0.4 GB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    may_reorder = sum(layer.weight.nbytes for layer in layers) <= _MAX_REORDERED_BYTES
    for layer in layers:
        layer.__class__ = _OneDnnLinear
        layer.may_reorder = may_reorder


def _large_cpu_layers(view: nn.Module, dtype: torch.dtype) -> list[Any]:
    # A layer or a weight of any other class may be quantised.
    layers = [module for module in view.modules() if type(module) is nn.Linear]
    plain = [layer for layer in layers if type(layer.weight) is nn.Parameter and layer.weight.is_cpu]
    return [layer for layer in plain if layer.weight.dtype == dtype and layer.weight.numel() >= _MIN_WEIGHTS]


class _OneDnnLinear(nn.Linear):
    """Is a frozen linear layer that multiplies with oneDNN wherever that is the faster."""

    may_reorder = False
    decoding_steps = 0
    reordered: Tensor | None = None

    def forward(self, states: Tensor) -> Tensor:
        rows = states.numel() // self.in_features
        if not _MIN_ROWS <= rows < _MAX_ROWS or torch.is_autocast_enabled("cpu"):
            return super().forward(states)
        if torch.is_grad_enabled() and states.requires_grad:
            return _FrozenProduct.apply(_product, states, self.weight, self.bias)
        if self.may_reorder and self.reordered is None:
            self.decoding_steps = self.decoding_steps + 1 if rows < _DECODING_ROWS else 0
            if self.decoding_steps > _STEPS_BEFORE_REORDERING:
                self.reordered = torch.ops.mkldnn._reorder_linear_weight(self.weight, _DECODING_ROWS)
        return _product(states, self.weight if self.reordered is None else self.reordered, self.bias)


class _WideningLinear(nn.Linear):
    """Is a frozen bfloat16 layer that multiplies in float32, with one slice of its weight at a time."""

    def forward(self, states: Tensor) -> Tensor:
        if states.numel() < _MIN_WIDENED_ROWS * self.in_features:
            return super().forward(states)
        return _FrozenProduct.apply(_widened_product, states, self.weight, self.bias)


class _FrozenProduct(torch.autograd.Function):
    """Gives a product that has no gradient of its own the one with respect to the states."""

    @staticmethod
    def forward(context: Any, product: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.product, context.weight = product, weight
        return product(states, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None, None]:
        return None, context.product(gradient, context.weight.t(), None), None, None


def _product(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def _widened_product(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    columns = states.flatten(0, -2).float().T
    outputs = columns.new_empty(len(weight), columns.shape[1])
    step = max(_WEIGHTS_PER_SLICE // weight.shape[1], 1)
    widened = torch.empty_like(weight[:step], dtype=torch.float32)
    for part, output in zip(weight.split(step), outputs.split(step), strict=True):
        torch.mm(widened[: len(part)].copy_(part), columns, out=output)
    if bias is not None:
        outputs += bias[:, None]
    return outputs.to(states.dtype).T.contiguous().view(*states.shape[:-1], -1)


class _WithoutCudnnAttention:
    """Keeps cuDNN's attention off while any thread is inside, since it compiles anew for every shape."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._was_enabled = True

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


WITHOUT_CUDNN_ATTENTION = _WithoutCudnnAttention()
