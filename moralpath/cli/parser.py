"""The parser. A command is a module with `add_arguments(parser)` and `main(parsed)`.

Only the command that is asked for is imported, so that the light ones answer at once.
"""

from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import takewhile, zip_longest
from typing import Any

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from moralpath.errors import MoralpathError
from moralpath.version import VERSION

COMMANDS = {
    "trace": "which heads and units carry the stance",
    "run": "every stage, then the report",
    "stage": "one stage, from what the store holds",
    "status": "what is cached, what would run and why",
    "ablate": "a grid of settings, one table",
    "evaluate": "a bundle's effect on decisions, on your own file",
    "generate": "steered answers, from a bundle",
    "serve": "OpenAI's chat API and a playground, from bundles",
    "export": "a bundle for PEFT or llama.cpp",
    "check": "can this model be steered, and how",
    "store": "ls, verify, gc or export a store",
}


def parse(arguments: Sequence[str]) -> tuple[Any, Namespace]:
    """The command's module, and its arguments. Among them, `typed` names the options that were given."""
    # Reading every setting's description from the source takes as long as all else in a cached run.
    set_parsing_settings(docstring_parse_attribute_docstrings=not {"-h", "--help"}.isdisjoint(arguments))
    parser = ArgumentParser(
        prog="moralpath",
        description="Find where a language model's moral pathways split, and steer it to any mix.",
        version=VERSION,
        exit_on_error=False,
        allow_abbrev=False,
    )
    subcommands, own = parser.add_subcommands(dest="command"), parser
    command: Any = None
    for name, summary in COMMANDS.items():
        subparser = ArgumentParser()
        if name == arguments[0]:
            command, own = import_module(f"moralpath.cli.{name}"), subparser
            own.description = command.main.__doc__
            command.add_arguments(own)
        subcommands.add_subcommand(name, subparser, help=summary)
    try:
        parsed = parser.parse_args(list(arguments))
    except RecursionError as error:
        raise MoralpathError("The value of an option is nested too deeply.") from error
    except (ArgumentError, OverflowError) as error:
        mistake = _mistake(own, arguments) if command else None
        raise MoralpathError(mistake or " ".join(str(error).split())) from error
    parsed[parsed.command].typed = [name.rstrip("+") for name, _ in _options(arguments)]
    return command, parsed[parsed.command]


def _mistake(parser: ArgumentParser, arguments: Sequence[str]) -> str | None:
    """The option at fault, where there is one. jsonargparse's own account can run to many lines."""
    from moralpath.options import setting_types, suggest_setting, wrong_type

    given = dict(_options(arguments))
    known = [option[2:] for option in parser._option_string_actions if option.startswith("--")]
    for name in given:
        if name not in known:
            return f"There is no option --{name}.{suggest_setting(name, known, '--')}"
        if any(setting.startswith(f"{name}.") for setting in setting_types()):
            return f"--{name} is a section of settings.{suggest_setting(name, known, '--')}"
    return wrong_type({name: value for name, value in given.items() if value is not None})


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    before_dashes = list(takewhile(lambda argument: argument != "--", arguments))
    for argument, following in zip_longest(before_dashes, before_dashes[1:]):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            yield (
                name,
                value if equals else None if following is None or following.startswith("--") else following,
            )
