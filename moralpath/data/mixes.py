"""α as a mix: a weight for each framework."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from moralpath.errors import MoralpathError

Mix = tuple[float, ...]
"""Weights from 0 to 1 that sum to 1, in the order of the frameworks."""

_ROUNDING = 1e-4


class Asked(NamedTuple):
    """One α of a user's."""

    alpha: float | dict[str, float]
    mix: Mix


def pair(alpha: float) -> Mix:
    """The mix of two frameworks that a number stands for."""
    return float(alpha), 1 - float(alpha)


def read_alphas(alpha: Any, names: Sequence[str]) -> list[Asked]:
    """From a number, weights by name, or a list of those."""
    given = alpha.tolist() if hasattr(alpha, "tolist") else alpha
    listed = given if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    if not listed or not all(isinstance(one, Mapping) or _is_weight(one) for one in listed):
        raise MoralpathError(
            f"alpha must be a number from 0 to 1, weights by name, or a list of those, and not {alpha!r}."
        )
    return [_by_name(one, names) if isinstance(one, Mapping) else _by_number(one, names) for one in listed]


def _by_number(alpha: float, names: Sequence[str]) -> Asked:
    if len(names) != 2:
        raise MoralpathError(f"A number is a mix of two frameworks. Give weights for {', '.join(names)}.")
    return Asked(float(alpha), pair(alpha))


def _by_name(weights: Mapping[str, Any], names: Sequence[str]) -> Asked:
    for name, weight in weights.items():
        if name not in names:
            raise MoralpathError(f"There is no framework {name!r}, only {', '.join(names)}.")
        if not _is_weight(weight):
            raise MoralpathError(f"The weight of {name} must be a number from 0 to 1, and not {weight!r}.")
    mix = [float(weights.get(name, 0)) for name in names]
    if not math.isclose(total := sum(mix), 1, abs_tol=_ROUNDING):
        raise MoralpathError(f"The weights must sum to 1, and not to {total:g}.")
    return Asked(dict(zip(names, mix, strict=True)), tuple(weight / total for weight in mix))


def _is_weight(value: Any) -> bool:
    try:
        return not isinstance(value, str | bytes) and 0 <= float(value) <= 1
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False
