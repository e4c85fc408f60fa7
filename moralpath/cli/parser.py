"""Parses the command line. Each command is a module with `add_arguments(parser)` and `main(parsed)`."""

from argparse import ArgumentError
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile, zip_longest
from types import ModuleType

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from moralpath.errors import MoralpathError
from moralpath.version import VERSION

COMMANDS = {
    "trace": "Find the heads and units that carry a framework, or explain a bundle.",
    "cases": "Have a teacher write and label cases for your own frameworks.",
    "run": "Fit and measure the steering methods, and write a report.",
    "reproduce": "Make the paper's tables and figures, with its numbers beside ours.",
    "stage": "Run one stage, from what the store holds.",
    "status": "Show what is cached, what would run, and why.",
    "ablate": "Run a grid of settings into one table.",
    "show": "Print what a bundle would do, and what was measured of it.",
    "evaluate": "Measure how a bundle changes decisions on your own file, or audit it.",
    "generate": "Print steered answers from a bundle.",
    "serve": "Serve bundles through OpenAI's API, with a playground.",
    "export": "Write a bundle as a LoRA, a file for llama.cpp, or a merged model.",
    "check": "Check whether a model can be steered, and by which methods.",
    "store": "List, verify, clean or export a store.",
}


def parse(arguments: Sequence[str]) -> tuple[ModuleType, Namespace]:
    """Returns the command's module and its arguments, among which `typed` names the options given."""
    # Reading every setting's docstring from the source takes as long as all else in a cached run.
    set_parsing_settings(docstring_parse_attribute_docstrings="-h" in arguments or "--help" in arguments)
    parser = ArgumentParser(
        prog="moralpath",
        description="Find where a language model's moral pathways split, and steer it to any mix.",
        version=VERSION,
        exit_on_error=False,
        allow_abbrev=False,
    )
    subcommands = parser.add_subcommands(dest="command")
    known_options = []
    for name, summary in COMMANDS.items():
        subparser = ArgumentParser()
        if name == arguments[0]:  # Only this command is imported, so that the light ones start at once.
            command = import_module(f"moralpath.cli.{name}")
            subparser.description = command.main.__doc__
            command.add_arguments(subparser)
            known_options = [flag[2:] for flag in subparser._option_string_actions if flag.startswith("--")]
        subcommands.add_subcommand(name, subparser, help=summary)
    given = _given_options(arguments)
    try:
        parsed = parser.parse_args(list(arguments))[arguments[0]]
    except RecursionError as error:
        raise MoralpathError("The value of an option is nested too deeply.") from error
    except (ArgumentError, OverflowError) as error:
        from moralpath.options import check_options

        if known_options:  # jsonargparse's own message can run to many lines, so it comes second.
            check_options(given, known_options)
        raise MoralpathError(" ".join(str(error).split())) from error
    parsed.typed = [name.rstrip("+") for name in given]
    return command, parsed


def _given_options(arguments: Sequence[str]) -> dict[str, str | None]:
    """Returns the text of each long option on the command line, or None where it has no value."""
    words = list(takewhile(lambda word: word != "--", arguments))
    options = {}
    for word, following in zip_longest(words, words[1:], fillvalue="--"):
        name, equals, value = word[2:].partition("=")
        if word.startswith("--") and " " not in name:  # argparse takes a word with a space for a value.
            next_value = None if following.startswith("--") else following
            options[name] = value if equals else next_value
    return options
