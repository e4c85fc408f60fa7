"""Defines the exceptions that users see."""

import math
from importlib.util import find_spec
from typing import Any

from stores.errors import MoralpathError as MoralpathError


class FitError(MoralpathError):
    """Reports that one method cannot be fitted or measured on this model. The run goes on without it."""


def require_extra(extra: str, *modules: str) -> None:
    """Raises an error that names the optional extra to install, if any of these modules is missing."""
    missing = " and ".join(name for name in modules if not find_spec(name))
    if missing:
        raise MoralpathError(f"This needs {missing}: install moralpath with its extra [{extra}].")


def require_finite(values: Any, what: str) -> Any:
    """Returns a tensor or an array of the model's, or raises FitError if any of its values overflowed."""
    if not (abs(values) < math.inf).all():
        raise FitError(f"The model's {what} overflowed. Use --model.dtype bfloat16 or float32.")
    return values
