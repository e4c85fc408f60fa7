"""Keep a caller's settings of torch and numpy away from what is stored, since no key covers them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def default_settings() -> Iterator[None]:
    """The caller gets its own back afterwards."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # The context slows every call, so only if needed.
            stack.enter_context(torch.device("cpu"))
        with suppress(RuntimeError):  # It raises once the newer settings below have been used.
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        for backend in (torch.backends.cuda, torch.backends.mkldnn):
            _full_precision(backend.matmul, stack)
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(sdpa_kernel(_ATTENTION))
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        yield


def _full_precision(backend: Any, stack: ExitStack) -> None:
    """A caller can let float32 products run in 16 or 19 bits."""
    if (asked := backend.fp32_precision) not in ("none", "ieee"):
        stack.callback(setattr, backend, "fp32_precision", asked)
        backend.fp32_precision = "ieee"
