"""Keeps a caller's settings of torch and NumPy away from stored results, since no key covers them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import torch


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Runs a block in full float32 on the CPU by default, and gives the caller its settings back after."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # This context slows every call, so only if needed.
            stack.enter_context(torch.device("cpu"))
        _use_full_precision(stack)
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        yield


def _use_full_precision(stack: ExitStack) -> None:
    """Undoes both of torch's ways to let float32 products run in 16 or 19 bits."""
    with suppress(RuntimeError):  # The older way raises once the newer one has been used.
        precision = torch.get_float32_matmul_precision()
        if precision != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    for matmul in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
        if matmul.fp32_precision not in ("none", "ieee"):
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
