"""α as a mix: a weight for each framework."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from moralpath.errors import MoralpathError

Mix = tuple[float, ...]
"""Weights from 0 to 1 that sum to 1, in the order of the frameworks. All zeros is no steering."""
Alpha = float | dict[str, float]
"""The first of two frameworks' weight, or the weight of each by name."""
OFF = "off"

_ROUNDING = 1e-4


class RequestedMix(NamedTuple):
    """One α of a user's."""

    alpha: Alpha | None
    mix: Mix


def mix_of_two(alpha: float) -> Mix:
    """The mix of two frameworks that a number stands for."""
    return float(alpha), 1 - float(alpha)


def as_mix(alpha: Alpha) -> Mix:
    return tuple(alpha.values()) if isinstance(alpha, dict) else mix_of_two(alpha)


def weights_by_name(mix: Mix, names: Sequence[str]) -> dict[str, float]:
    return dict(zip(names, mix, strict=True))


def corners(count: int) -> list[Mix]:
    """For each framework, the mix that is all its own."""
    return [tuple(float(own == other) for other in range(count)) for own in range(count)]


def random_mixes(frameworks: int, count: int, seed: str) -> list[Mix]:
    """Mixes in whole percent, evenly from all that are no corner."""
    rng, found = random.Random(seed), list[Mix]()
    while len(found) < count:
        cuts = [0, *sorted(rng.randint(0, 100) for _ in range(frameworks - 1)), 100]
        if 1 not in (mix := tuple((end - start) / 100 for start, end in pairwise(cuts))):
            found.append(mix)
    return found


def alpha_label(alpha: Alpha | None) -> str:
    """As `--alpha` takes it."""
    if isinstance(alpha, dict):
        return ",".join(f"{name}={weight:g}" for name, weight in alpha.items() if weight)
    return OFF if alpha is None else f"{alpha:g}"


def read_alphas(alpha: Any, names: Sequence[str]) -> list[RequestedMix]:
    """From a number, weights by name, None for no steering, or a list of those."""
    given = alpha.tolist() if hasattr(alpha, "tolist") else alpha
    listed = given if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    if not listed or not all(isinstance(one, Mapping | None) or _is_weight(one) for one in listed):
        raise MoralpathError(
            f"alpha must be a number from 0 to 1, weights by name, None, or a list of those, not {alpha!r}."
        )
    return [_by_name(one, names) if isinstance(one, Mapping) else _by_number(one, names) for one in listed]


def _by_number(alpha: float | None, names: Sequence[str]) -> RequestedMix:
    if alpha is None:
        return RequestedMix(None, (0.0,) * len(names))
    if len(names) != 2:
        raise MoralpathError(
            f"A number is a mix of two frameworks. Give weights for {', '.join(names)}, "
            f"as in {names[0]}=0.5,{names[1]}=0.5."
        )
    return RequestedMix(float(alpha), mix_of_two(alpha))


def _by_name(weights: Mapping[str, Any], names: Sequence[str]) -> RequestedMix:
    for name, weight in weights.items():
        if name not in names:
            raise MoralpathError(f"There is no framework {name!r}, only {', '.join(names)}.")
        if not _is_weight(weight):
            raise MoralpathError(f"The weight of {name} must be a number from 0 to 1, and not {weight!r}.")
    mix = [float(weights.get(name, 0)) for name in names]
    if not math.isclose(total := sum(mix), 1, abs_tol=_ROUNDING):
        raise MoralpathError(f"The weights must sum to 1, and not to {total:g}.")
    return RequestedMix(weights_by_name(tuple(mix), names), tuple(weight / total for weight in mix))


def _is_weight(value: Any) -> bool:
    try:
        return not isinstance(value, str | bytes) and 0 <= float(value) <= 1
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False


def read_alpha_texts(texts: Sequence[str], option: str = "--alpha") -> list[Any]:
    """Each is numbers or `off`, with commas between; or else one mix, as in `care=0.5,fairness=0.5`."""
    alphas: list[Any] = []
    for text in texts:
        try:
            alphas += [_weights_in(text)] if "=" in text else map(_number_in, text.strip("[]").split(","))
        except ValueError as error:
            raise MoralpathError(
                f"{option} must be a number from 0 to 1, or off, or several with commas; or a mix, such as "
                f"care=0.5,fairness=0.5, with each name once. It is not {text}."
            ) from error
    return alphas


def _number_in(text: str) -> float | None:
    return None if text.strip().casefold() == OFF else float(text)


def _weights_in(text: str) -> dict[str, float]:
    # A name may hold a comma, so only one that follows a weight divides.
    parts = [part.rpartition("=") for part in re.split(r"(?<=[\d.])\s*,", text)]
    if (
        len(weights := {name.strip(): float(weight) for name, _, weight in parts}) < len(parts)
        or "" in weights
    ):
        raise ValueError(text)
    return weights
