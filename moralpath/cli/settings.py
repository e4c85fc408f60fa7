"""Adds the options that `run` shares with other commands: one for every setting, and `--config`."""

from typing import Any

import yaml
from jsonargparse import ActionConfigFile, ArgumentParser, Namespace

from moralpath.errors import MoralpathError
from moralpath.options import add_settings, read_settings, setting_types

_MAIN_OPTIONS = (
    *("--frameworks.names", "--frameworks.file", "--methods", "--model.name", "--model.dtype"),
    *("--data.cases", "--teacher.name", "--teacher.url", "--teacher.stories", "--out", "--config"),
)


class _SettingsFile(ActionConfigFile):
    """Reads a file with our own checks and messages, and hands jsonargparse its settings as YAML text."""

    def __call__(self, parser: Any, parsed: Any, path: Any, option: Any = None) -> None:
        if not path:
            raise MoralpathError("--config needs a file.")
        settings = read_settings(path)
        if settings:
            super().__call__(parser, parsed, yaml.safe_dump(settings), option)


def add_arguments(parser: ArgumentParser) -> None:
    """Adds `--config` and an option for every setting."""
    parser.add_argument("--config", action=_SettingsFile, help="A YAML file of settings. It may be repeated.")
    add_settings(parser)
    _list_main_options_first(parser)


def _list_main_options_first(parser: ArgumentParser) -> None:
    """Moves a few options to the top of the help. argparse has no public way to change an option's group."""
    main = parser.add_argument_group("The options that matter most")
    parser._action_groups = [main, *parser._action_groups[:-1]]
    for option in _MAIN_OPTIONS:
        action = parser._option_string_actions[option]
        (group,) = (group for group in parser._action_groups if action in group._group_actions)
        group._group_actions.remove(action)
        main._group_actions.append(action)
    parser.usage = "%(prog)s [OPTION ...]"


def typed_settings(parsed: Namespace) -> dict[str, Any]:
    """Returns only the settings that were typed, for a command whose defaults are not those of `run`."""
    typed = tuple(f"{option}." for option in parsed.typed)
    return {name: value for name, value in settings_in(parsed).items() if f"{name}.".startswith(typed)}


def settings_in(parsed: Namespace) -> dict[str, Any]:
    """Returns every setting's value from the parsed command line, by its dotted name."""
    return {name: parsed[name] for name in setting_types()}
