"""From files, command lines and dictionaries to a Config."""

import os
import re
from argparse import ArgumentError
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from moralpath.config import Config
from moralpath.errors import MoralpathError

set_parsing_settings(docstring_parse_attribute_docstrings=True)

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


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
        return parser.parse_args(list(_with_files_read(arguments)))


def to_config(parser: ArgumentParser, parsed: Namespace) -> Config:
    with _explained(parser):
        built = parser.instantiate(parsed)
    return Config(**{name: built[name] for name in Config.__dataclass_fields__})


def resolve(*layers: Mapping[str, Any] | Sequence[str]) -> Config:
    """The defaults, then each layer in turn: arguments, or a mapping with nested or dotted keys."""
    parser = _shared_parser()
    with _explained(parser):
        parsed = parser.get_defaults()
        for layer in filter(None, layers):
            if isinstance(layer, Mapping):
                parsed = parser.parse_object(_known(layer), namespace=parsed, defaults=False)
            else:
                parsed = parser.parse_args(list(_with_files_read(layer)), namespace=parsed, defaults=False)
    return to_config(parser, parsed)


def read_mapping(path: str | Path) -> dict[str, Any]:
    """A YAML file of settings, or a grid."""
    try:
        document = yaml.safe_load(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise MoralpathError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise MoralpathError(
            f"{path} is not valid YAML{f': see line {mark.line + 1}' if mark else ''}."
        ) from error
    if not isinstance(document, dict | None):
        raise MoralpathError(f"{path} must hold lines of the form `name: value`.")
    return document or {}


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


@cache
def _shared_parser() -> ArgumentParser:
    return config_parser()


def _with_files_read(arguments: Sequence[str]) -> Iterator[str]:
    """jsonargparse also takes YAML in place of a path, so we read the files, and explain their faults."""
    remaining = iter(arguments)
    for argument in remaining:
        option, equals, path = argument.partition("=")
        if option != "--config":
            yield argument
        elif not (path := path if equals else next(remaining, "")):
            raise MoralpathError("--config needs a file.")
        elif (document := read_mapping(path)).keys() & {"base", "grid"}:
            raise MoralpathError(f"{path} is a grid: give it to `moralpath ablate` as its first --config.")
        elif settings := _known(document, f" in {path}"):
            yield from ("--config", yaml.safe_dump(settings))


def _known(settings: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """With dotted keys, and without the sections that were left empty."""
    types, flat = _setting_types(), flattened(settings)
    for name, value in flat.items():
        if name not in types and not (value is None and _members(name)):
            raise MoralpathError(f"There is no setting {name}{where}.{_guess(name, list(types), '')}")
    return {name: value for name, value in flat.items() if name in types}


@cache
def _setting_types(section: type = Config, prefix: str = "") -> dict[str, Any]:
    types: dict[str, Any] = {}
    for name, hint in get_type_hints(section).items():
        nested = isinstance(hint, type) and is_dataclass(hint)
        types |= _setting_types(hint, f"{prefix}{name}.") if nested else {prefix + name: hint}
    return types


def _members(section: str) -> list[str]:
    return [name for name in _setting_types() if name.startswith(f"{section}.")]


def _guess(typed: str, known: Sequence[str], dashes: str) -> str:
    """The section's first setting, the setting without its section, or one spelt much like it."""
    ending = [name for name in known if name.endswith("." + typed.replace("-", "_"))]
    guesses = _members(typed) or ending or get_close_matches(typed, known, n=1)
    return "".join(f" Did you mean {dashes}{name}?" for name in guesses[:1])


def _described(hint: Any) -> str:
    if get_origin(hint) in (tuple, list):
        return "a list in brackets, such as " + ("'[0,0.5,1]'" if float in get_args(hint) else "'[a,b]'")
    if get_origin(hint) is Literal:
        return " or ".join(get_args(hint))
    return _KINDS.get(hint) or " or ".join(map(_described, get_args(hint)))


@contextmanager
def _explained(parser: ArgumentParser) -> Iterator[None]:
    """jsonargparse's complaints, in a sentence."""
    try:
        yield
    except ArgumentError as error:
        message = " ".join(str(error).split()).rstrip(".")
        options = [option[2:] for option in parser._option_string_actions if option.startswith("--")]
        raise MoralpathError(_sentence(message, options)) from error


def _sentence(message: str, options: Sequence[str]) -> str:
    keys, types = re.findall(r'Parser key "([\w.]+)"', message), _setting_types()
    if keys and keys[-1] in types:
        given = re.search(r"(?:Got|Given) value: (.{1,60}$)", message)
        return f"--{keys[-1]} must be {_described(types[keys[-1]])}{f', not {given[1]}' if given else ''}."
    if keys and _members(keys[-1]):
        return f"--{keys[-1]} is a section of settings.{_guess(keys[-1], options, '--')}"
    if unknown := re.match(r"unrecognized arguments: --([\w.-]+)", message):
        return f"There is no option --{unknown[1]}.{_guess(unknown[1], options, '--')}"
    return f"{message}."
