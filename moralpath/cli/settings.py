"""The options that `run` shares with other commands: every setting, and files of them."""

from typing import Any

import yaml
from jsonargparse import ActionConfigFile, ArgumentParser, Namespace

from moralpath.errors import MoralpathError
from moralpath.options import add_settings, read_settings, setting_types


class _SettingsFile(ActionConfigFile):
    """jsonargparse also takes YAML in place of a path, so we read the file, and explain its faults."""

    def __call__(self, parser: Any, parsed: Any, path: Any, option: Any = None) -> None:
        if not path:
            raise MoralpathError("--config needs a file.")
        if settings := read_settings(path):
            super().__call__(parser, parsed, yaml.safe_dump(settings), option)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config", action=_SettingsFile, help="A YAML file of settings. It may be given several times."
    )
    add_settings(parser)


def settings_in(parsed: Namespace) -> dict[str, Any]:
    return {name: parsed[name] for name in setting_types()}
