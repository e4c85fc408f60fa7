"""From files, command lines and dictionaries to a Config."""

import re
from argparse import ArgumentError
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from typing import Any

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from moralpath.config import Config
from moralpath.errors import MoralpathError

set_parsing_settings(docstring_parse_attribute_docstrings=True)


def new_parser(command: str, description: str | None) -> ArgumentParser:
    return ArgumentParser(
        prog=f"moralpath {command}", description=description, exit_on_error=False, allow_abbrev=False
    )


def config_parser(command: str = "run", description: str | None = None) -> ArgumentParser:
    parser = new_parser(command, description)
    parser.add_argument(
        "--config", action="config", help="A YAML file of settings. It may be given several times."
    )
    parser.add_class_arguments(Config)
    return parser


def parse(parser: ArgumentParser, arguments: Sequence[str]) -> Namespace:
    with _explained(parser):
        return parser.parse_args(list(arguments))


def to_config(parser: ArgumentParser, parsed: Namespace) -> Config:
    with _explained(parser):
        built = parser.instantiate(parsed)
    return Config(**{name: built[name] for name in Config.__dataclass_fields__})


def resolve(*layers: Mapping[str, Any] | Sequence[str]) -> Config:
    """The defaults, then each layer in turn: command-line arguments, or a mapping with nested or dotted keys."""
    parser = _shared_parser()
    with _explained(parser):
        parsed = parser.get_defaults()
        for layer in filter(None, layers):
            if isinstance(layer, Mapping):
                parsed = parser.parse_object(flattened(layer), namespace=parsed, defaults=False)
            else:
                parsed = parser.parse_args(list(layer), namespace=parsed, defaults=False)
    return to_config(parser, parsed)


@cache
def _shared_parser() -> ArgumentParser:
    return config_parser()


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value.__fspath__() if hasattr(value, "__fspath__") else value
    return flat


@contextmanager
def _explained(parser: ArgumentParser) -> Iterator[None]:
    """jsonargparse's complaints on one line, with a guess at a misspelt name."""
    try:
        yield
    except ArgumentError as error:
        message = " ".join(str(error).split()).rstrip(".")
        known = [option[2:] for option in parser._option_string_actions]
        typed = re.findall(r"(?:arguments: --|[Oo]ption '|[Kk]ey ')([\w.-]+)", message)
        close = [
            match for name in typed if name not in known for match in get_close_matches(name, known, n=1)
        ]
        raise MoralpathError(
            f"{message}." + "".join(f" Did you mean --{name}?" for name in close[:1])
        ) from error
