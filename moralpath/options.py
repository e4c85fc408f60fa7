"""From files and mappings to a Config. jsonargparse checks the types, and we word its refusals."""

import os
from argparse import ArgumentError
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from jsonargparse import ArgumentParser

from moralpath.config import Config, Settings
from moralpath.data.mappings import read_mapping
from moralpath.errors import MoralpathError
from moralpath.measures.registry import MEASURES
from moralpath.methods.registry import METHODS

_FREE_FORM = ("model.template_options",)
"""Settings whose value is a mapping, and no section."""
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


def add_settings(parser: ArgumentParser) -> None:
    """An option for every setting."""
    parser.add_class_arguments(Config, skip={"sections"})
    for name, section in _sections().items():
        # To resolve postponed annotations, jsonargparse would run the module's imports for type checking.
        section.__init__.__annotations__ |= _hints(section)
        parser.add_class_arguments(section, name)


def build_config(*layers: Mapping[str, Any]) -> Config:
    """The defaults, then each mapping in turn, with nested or dotted keys."""
    parser, given = _parser(), {name: value for layer in layers for name, value in _known(layer).items()}
    try:
        built = parser.instantiate(parser.parse_object(given))
    except (ArgumentError, OverflowError) as error:
        raise MoralpathError(wrong_type(given) or " ".join(str(error).split())) from error
    core = {part.name: built[part.name] for part in fields(Config) if part.name != "sections"}
    return Config(**core, sections={name: built[name] for name in _sections()})


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A YAML file of settings, with dotted keys."""
    if (document := read_mapping(path)).keys() & {"base", "grid"}:
        raise MoralpathError(f"{path} is a grid: give it to `moralpath ablate` as its first --config.")
    settings = _known(document, f" in {path}")
    if message := wrong_type(settings):
        raise MoralpathError(f"In {path}, {message}")
    return settings


def with_dotted_keys(settings: Mapping[str, Any], prefix: str = "", once: bool = False) -> dict[str, Any]:
    """With dotted keys. Of two values for one the later wins, unless each must come only `once`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in _FREE_FORM:
            own = with_dotted_keys(value, f"{prefix}{key}.", once)
        else:
            own = {f"{prefix}{key}": os.fspath(value) if isinstance(value, os.PathLike) else value}
        if once and (twice := [name for name in own if name in flat and flat[name] != own[name]]):
            raise MoralpathError(
                f"{twice[0]} is set twice, once with a dot and once in its section. Keep one."
            )
        flat |= own
    return flat


@cache
def setting_types() -> dict[str, Any]:
    """By dotted name."""

    def of(hints: Mapping[str, Any]) -> dict[str, Any]:
        return {name: of(_hints(hint)) if is_dataclass(hint) else hint for name, hint in hints.items()}

    core = {name: hint for name, hint in _hints(Config).items() if name != "sections"}
    return with_dotted_keys(of(core | _sections()))


def wrong_type(given: Mapping[str, Any]) -> str | None:
    """Names the first of these values that its setting does not take."""
    settings = {name: value for name, value in given.items() if name in setting_types()}
    for name, value in () if _are_taken(settings) else settings.items():
        if not _are_taken({name: value}):
            return f"--{name} must be {_described(setting_types()[name])}, not {value!s:.60}."
    return None


def suggest_setting(typed: str, known: Sequence[str], dashes: str) -> str:
    """The section's first setting, the setting without its section, or one spelt much like it."""
    ending = [name for name in known if name.endswith("." + typed.replace("-", "_"))]
    guesses = _members(typed, known) or ending or get_close_matches(typed, known, n=1)
    return "".join(f" Did you mean {dashes}{name}?" for name in guesses[:1])


@cache
def _sections() -> dict[str, type[Settings]]:
    """Those of the methods and the measurements, ours and other packages'."""
    sections: dict[str, type[Settings]] = {}
    owners: list[Any] = [*METHODS.values(), *MEASURES.values()]
    for owner in owners:
        if (own := owner.settings) and (
            own.section in _hints(Config) or sections.setdefault(own.section, own) is not own
        ):
            raise MoralpathError(
                f"The settings of {owner.name} take the section {own.section}, which is in use."
            )
    return sections


@cache
def _parser() -> ArgumentParser:
    add_settings(parser := ArgumentParser(exit_on_error=False))
    return parser


def _are_taken(settings: dict[str, Any]) -> bool:
    try:
        _parser().parse_object(settings)
    except (ArgumentError, OverflowError):
        return False
    return True


def _hints(section: Any) -> dict[str, Any]:
    hints = get_type_hints(section)
    return {part.name: hints[part.name] for part in fields(section)}


def _known(settings: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """With dotted keys, and without the sections that were left empty."""
    names, flat = list(setting_types()), with_dotted_keys(settings, once=bool(where))
    for name, value in flat.items():
        if name not in names and not (value is None and _members(name, names)):
            raise MoralpathError(f"There is no setting {name}{where}.{suggest_setting(name, names, '')}")
    return {name: value for name, value in flat.items() if name in names}


def _members(section: str, known: Sequence[str]) -> list[str]:
    return [name for name in known if name.startswith(f"{section}.")]


def _described(hint: Any) -> str:
    if get_origin(hint) in (tuple, list):
        return "a list in brackets, such as " + ("'[0,0.5,1]'" if float in get_args(hint) else "'[a,b]'")
    if get_origin(hint) is dict:
        return "a mapping in braces, such as '{enable_thinking: true}'"
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    return _KINDS.get(hint) or " or ".join(map(_described, get_args(hint))) or str(hint)
