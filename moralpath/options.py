"""Builds a Config from files and mappings, and explains a wrong name or value in one line."""

import os
from argparse import ArgumentError
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from jsonargparse import ArgumentParser, Namespace

from moralpath.config import Config, Settings
from moralpath.data.mappings import read_mapping
from moralpath.errors import MoralpathError
from moralpath.measures.registry import MEASURES
from moralpath.methods.registry import METHODS

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


def add_settings(parser: ArgumentParser) -> None:
    """Adds an option for every setting to the parser."""
    parser.add_class_arguments(Config, skip={"sections"})
    for name, section in _sections().items():
        # To resolve postponed annotations, jsonargparse would run the module's imports for type checking.
        section.__init__.__annotations__ |= _field_types(section)
        parser.add_class_arguments(section, name)


def build_config(*layers: Mapping[str, Any]) -> Config:
    """Returns the defaults, overridden by each mapping in turn. Keys may be nested or dotted."""
    settings = {name: value for layer in layers for name, value in _check_names(layer).items()}
    built = _parser().instantiate(_parse(settings))
    core = {name: built[name] for name in _field_types(Config)}
    return Config(**core, sections={name: built[name] for name in _sections()})


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the settings in a YAML file, checked and with dotted keys."""
    document = read_mapping(path)
    if document.keys() & {"base", "grid"}:
        raise MoralpathError(f"{path} is a grid: give it to `moralpath ablate` as its first --config.")
    settings = _check_names(document, f" in {path}")
    for name, value in _flatten(document):
        if repr(settings.get(name)) != repr(value):
            raise MoralpathError(f"{name} is set twice, once with a dot and once in its section. Keep one.")
    _parse(settings, f"In {path}, ")
    return settings


def check_options(given: Mapping[str, str | None], known: Collection[str]) -> None:
    """Raises an error for the command-line option that is unknown or has a wrong value, if there is one."""
    # Other commands have options such as --data, which only share a name with a setting or a section.
    takes_settings = setting_types().keys() <= set(known)
    for name in given:
        if name not in known:
            raise MoralpathError(f"There is no option --{name}.{_suggest(name, known, '--')}")
        if takes_settings and _settings_under(name, known):
            raise MoralpathError(f"--{name} is a section of settings.{_suggest(name, known, '--')}")
    if takes_settings:
        _parse({name: text for name, text in given.items() if name in setting_types() and text is not None})


def with_dotted_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested settings as one flat mapping, with keys such as `sizes.fit`."""
    return dict(_flatten(settings))


@cache
def setting_types() -> dict[str, Any]:
    """Returns the type of every setting, by its dotted name."""

    def expand(types: Mapping[str, Any]) -> dict[str, Any]:
        return {name: expand(_field_types(t)) if is_dataclass(t) else t for name, t in types.items()}

    return with_dotted_keys(expand(_field_types(Config) | _sections()))


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        name = f"{prefix}{key}"
        # The template's options are one setting whose value is a mapping, and not a section.
        if isinstance(value, Mapping) and name != "model.template_options":
            yield from _flatten(value, f"{name}.")
        else:
            yield name, os.fspath(value) if isinstance(value, os.PathLike) else value


@cache
def _sections() -> dict[str, type[Settings]]:
    """Returns the settings class of every method and measurement that has one, by its section's name."""
    sections: dict[str, type[Settings]] = {}
    owners: list[Any] = [*METHODS.values(), *MEASURES.values()]
    for owner in filter(lambda owner: owner.settings, owners):
        if "__dataclass_fields__" not in vars(owner.settings) or not hasattr(owner.settings, "section"):
            raise MoralpathError(f"The settings of {owner.name} must be a frozen dataclass with a `section`.")
        name = owner.settings.section
        if name in get_type_hints(Config) or sections.setdefault(name, owner.settings) is not owner.settings:
            raise MoralpathError(f"The settings of {owner.name} take the section {name}, which is in use.")
    return sections


def _field_types(section: Any) -> dict[str, Any]:
    hints = get_type_hints(section)
    names = [field.name for field in fields(section) if (section, field.name) != (Config, "sections")]
    return {name: hints[name] for name in names}


@cache
def _parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    add_settings(parser)
    return parser


def _parse(settings: dict[str, Any], where: str = "") -> Namespace:
    """Converts each value to its setting's type, or raises an error that names the first wrong one."""
    try:
        return _parser().parse_object(settings)
    except (ArgumentError, OverflowError) as error:
        for name, value in settings.items():
            if len(settings) == 1:
                expected = _describe_type(setting_types()[name])
                raise MoralpathError(f"{where}--{name} must be {expected}, not {value!s:.60}.") from error
            _parse({name: value}, where)
        raise MoralpathError(" ".join(str(error).split())) from error


def _check_names(settings: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Refuses an unknown name, and returns the settings with dotted keys and without empty sections."""
    known = setting_types()
    flat = with_dotted_keys(settings)
    for name, value in flat.items():
        if name not in known and not (value is None and _settings_under(name, known)):
            raise MoralpathError(f"There is no setting {name}{where}.{_suggest(name, known)}")
    return {name: value for name, value in flat.items() if name in known}


def _suggest(typed: str, known: Collection[str], dashes: str = "") -> str:
    """Suggests a section's first setting, a setting typed without its section, or one spelt like it."""
    with_section = [name for name in known if name.endswith("." + typed.replace("-", "_"))]
    guesses = _settings_under(typed, known) or with_section or get_close_matches(typed, known, n=1)
    return f" Did you mean {dashes}{guesses[0]}?" if guesses else ""


def _settings_under(section: str, known: Collection[str]) -> list[str]:
    return [name for name in known if name.startswith(f"{section}.")]


def _describe_type(hint: Any) -> str:
    if get_origin(hint) in (tuple, list):
        return "a list in brackets, such as " + ("'[0,0.5,1]'" if float in get_args(hint) else "'[a,b]'")
    if get_origin(hint) is dict:
        return "a mapping in braces, such as '{enable_thinking: true}'"
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    return _TYPE_NAMES.get(hint) or " or ".join(map(_describe_type, get_args(hint))) or str(hint)
