"""The options that the commands which use a bundle share."""

from typing import Literal

from jsonargparse import ArgumentParser

from moralpath.errors import MoralpathError


def add_bundle_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--steering", required=True, metavar="FILE", help="A bundle, such as out/traced.h5.")
    add("--model.name", metavar="NAME", help="Where the model is, if it has moved.")
    add("--model.dtype", type=Literal["auto", "float32", "bfloat16", "float16"], default="auto")
    add("--model.device_map", metavar="MAP", help="auto spreads the model over the GPUs.")
    add("--model.trust_remote_code", type=bool, default=False, help="Allow code that comes with the model.")


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip("[]").split(",")]
    except ValueError as error:
        raise MoralpathError(
            f"--alpha must be a number from 0 to 1, or several with commas, not {text}."
        ) from error
