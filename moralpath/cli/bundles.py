"""The options that the commands which use a bundle share."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from jsonargparse import ArgumentParser

from moralpath.data.mixes import OFF
from moralpath.errors import MoralpathError


def add_bundle_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--steering", required=True, metavar="FILE", help="A bundle, such as out/traced.h5.")
    add("--model.name", metavar="NAME", help="Where the model is, if it has moved.")
    add("--model.dtype", type=Literal["auto", "float32", "bfloat16", "float16"], default="auto")
    add("--model.device_map", metavar="MAP", help="auto spreads the model over the GPUs.")
    add("--model.trust_remote_code", type=bool, default=False, help="Allow code that comes with the model.")
    add("--other_weights", action="store_true", help="Allow a fine-tuned or quantised copy of the model.")


def read_alpha_options(options: Sequence[str]) -> list[Any]:
    """Each is numbers or `off`, with commas between; or else one mix, as in `care=0.5,fairness=0.5`."""
    alphas: list[Any] = []
    for text in options:
        try:
            alphas += [_weights(text)] if "=" in text else map(_number, text.strip("[]").split(","))
        except ValueError as error:
            raise MoralpathError(
                "--alpha must be a number from 0 to 1, or off, or several with commas; or a mix, such as "
                f"care=0.5,fairness=0.5, with each name once. It is not {text}."
            ) from error
    return alphas


def _number(text: str) -> float | None:
    return None if text.strip().casefold() == OFF else float(text)


def _weights(text: str) -> dict[str, float]:
    # A name may hold a comma, so only one that follows a weight divides.
    parts = [part.rpartition("=") for part in re.split(r"(?<=[\d.])\s*,", text)]
    if (
        len(weights := {name.strip(): float(weight) for name, _, weight in parts}) < len(parts)
        or "" in weights
    ):
        raise ValueError(text)
    return weights
