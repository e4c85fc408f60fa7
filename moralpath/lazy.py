"""NumPy and torch, imported on first use.

Planning a run imports every method and measurement. Taking the two libraries from here lets `status` and a
cached run finish without importing either.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["np", "torch"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import numpy as np
    import torch
else:
    np, torch = _LazyModule("numpy"), _LazyModule("torch")
