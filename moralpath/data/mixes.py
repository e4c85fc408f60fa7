"""Reads and writes α, a mix with a weight for each framework. A number is a way to write a mix of two."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from moralpath.errors import MoralpathError

Mix = tuple[float, ...]
"""Weights from 0 to 1 that sum to 1, in the order of the frameworks. All zeros means no steering."""
Alpha = float | dict[str, float]
"""A mix as a user writes it: the weight of each framework by name, or that of the first of two."""
OFF = "off"
_SUM_TOLERANCE = 1e-4


class RequestedMix(NamedTuple):
    """Holds an α as the user wrote it, which is None for no steering, and the mix that it stands for."""

    alpha: Alpha | None
    mix: Mix


def mix_of_two(alpha: float) -> Mix:
    """Returns the mix of two frameworks that a number stands for."""
    return float(alpha), 1 - float(alpha)


def as_mix(alpha: Alpha) -> Mix:
    """Returns the mix that a number, or a weight for every framework in order, stands for."""
    return tuple(alpha.values()) if isinstance(alpha, dict) else mix_of_two(alpha)


def weights_by_name(mix: Mix, names: Sequence[str]) -> dict[str, float]:
    """Returns each framework's weight in a mix, by its name."""
    return dict(zip(names, mix, strict=True))


def corners(count: int) -> list[Mix]:
    """Returns, for each of `count` frameworks, the mix that gives it all the weight."""
    return [tuple(float(index == corner) for index in range(count)) for corner in range(count)]


def random_mixes(frameworks: int, count: int, seed: str) -> list[Mix]:
    """Returns mixes in whole percent, drawn evenly from all that are not a corner."""
    rng = random.Random(seed)
    mixes: list[Mix] = []
    while len(mixes) < count:
        cuts = [0, *sorted(rng.randint(0, 100) for _ in range(frameworks - 1)), 100]
        mix = tuple((end - start) / 100 for start, end in pairwise(cuts))
        if 1 not in mix:
            mixes.append(mix)
    return mixes


def alpha_label(alpha: Alpha | None) -> str:
    """Returns an α written as `--alpha` takes it."""
    if isinstance(alpha, dict):
        return ",".join(f"{name}={weight:g}" for name, weight in alpha.items() if weight)
    return OFF if alpha is None else f"{alpha:g}"


def read_alphas(alpha: Any, names: Sequence[str]) -> list[RequestedMix]:
    """Returns the mixes for a number, weights by name, None for no steering, or a list of those."""
    values = _plain(alpha)
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        values = [values]
    if not values or not all(isinstance(value, Mapping | None) or _is_weight(value) for value in values):
        raise MoralpathError(
            f"alpha must be a number from 0 to 1, weights by name, None, or a list of those, not {alpha!r}."
        )
    return [_read_alpha(value, names) for value in values]


def _read_alpha(alpha: Any, names: Sequence[str]) -> RequestedMix:
    if alpha is None:
        return RequestedMix(None, (0.0,) * len(names))
    if not isinstance(alpha, Mapping):
        if len(names) != 2:
            raise MoralpathError(
                f"A number is a mix of two frameworks. Give weights for {', '.join(names)}, "
                f"as in {names[0]}=0.5,{names[1]}=0.5."
            )
        return RequestedMix(float(alpha), mix_of_two(alpha))
    for name, weight in alpha.items():
        if name not in names:
            raise MoralpathError(f"There is no framework {name!r}, only {', '.join(names)}.")
        if not _is_weight(weight):
            raise MoralpathError(f"The weight of {name} must be a number from 0 to 1, and not {weight!r}.")
    weights = {name: float(alpha.get(name, 0)) for name in names}
    total = sum(weights.values())
    if not math.isclose(total, 1, abs_tol=_SUM_TOLERANCE):
        raise MoralpathError(f"The weights must sum to 1, and not to {total:g}.")
    return RequestedMix(weights, tuple(weight / total for weight in weights.values()))


def _is_weight(value: Any) -> bool:
    try:
        return not isinstance(_plain(value), str | bytes | bool) and 0 <= float(value) <= 1
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False


def read_alpha_texts(texts: Sequence[str], option: str = "--alpha") -> list[Any]:
    """Returns the α in texts such as `0,0.5,off`, which has three, and `care=0.5,fairness=0.5`."""
    try:
        return [alpha for text in texts for alpha in _parse_alphas(text)]
    except ValueError as error:
        raise MoralpathError(
            f"{option} must be a number from 0 to 1, or off, or several with commas; or a mix, such as "
            f"care=0.5,fairness=0.5, with each name once. It is not {' '.join(texts)}."
        ) from error


def _parse_alphas(text: str) -> list[Any]:
    if "=" not in text:
        parts = text.strip("[]").split(",")
        return [None if part.strip().casefold() == OFF else _parse_number(part) for part in parts]
    # A name may hold a comma, so only a comma that follows a weight divides.
    pairs = [part.rpartition("=") for part in re.split(r"(?<=[\d.])\s*,", text)]
    weights = {name.strip(): _parse_number(weight) for name, _, weight in pairs}
    if len(weights) < len(pairs) or "" in weights:
        raise ValueError(text)
    return [weights]


def _parse_number(text: str) -> float:
    if "_" in text or not text.isascii():  # Python would read "0_1" as 1.
        raise ValueError(text)
    return float(text)


def _plain(value: Any) -> Any:
    """Returns an array or a tensor as Python's own lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value
