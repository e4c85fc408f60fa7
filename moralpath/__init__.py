"""Steer a language model to a chosen mix of two moral frameworks.

import moralpath

steering = moralpath.load("out/causal.h5")
with steering.apply(model, alpha=0.7):
    model.generate(**inputs)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moralpath.errors import MoralpathError
from moralpath.version import VERSION

if TYPE_CHECKING:
    from moralpath.api import Run, load, run
    from moralpath.steering.steering import Answer, Steering

__version__ = VERSION
__all__ = ["Answer", "MoralpathError", "Run", "Steering", "load", "run"]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Answer": "steering.steering",
    "Steering": "steering.steering",
    "Run": "api",
    "load": "api",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'moralpath' has no attribute {name!r}")
    return getattr(import_module(f"moralpath.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
