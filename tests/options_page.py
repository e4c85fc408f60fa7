"""Prints the page of options, from the commands' help: `python -m tests.options_page > docs/options.md`."""

import json
from argparse import SUPPRESS
from importlib import import_module

from jsonargparse import ArgumentParser, set_parsing_settings

from moralpath.cli.parser import COMMANDS
from moralpath.report.formats import markdown_text

OPENING = """# Options

This page is generated from `--help`, by `python -m tests.options_page > docs/options.md`. Every setting of
`run` is also a key in a YAML file for `--config`. Later files and options win.
"""


def parser_of(command):
    import_module(f"moralpath.cli.{command}").add_arguments(parser := ArgumentParser())
    return parser


def table(actions):
    lines = ["| option | default | meaning |", "| --- | --- | --- |"]
    for action in actions:
        default = (
            action.default if isinstance(action.default, str) else json.dumps(action.default, default=str)
        )
        default = "" if action.default is None else markdown_text(default)
        choices = f" One of {', '.join(action.choices)}." if action.choices else ""
        name = "`, `".join(flag for flag in action.option_strings if flag[-1] != "+") or action.dest.upper()
        lines.append(f"| `{name}` | {default} | {markdown_text((action.help or '') + choices)} |")
    return "\n".join(lines)


def shown(actions):
    return [action for action in actions if action.default != SUPPRESS and action.help != SUPPRESS]


def page():
    run = parser_of("run")
    parts = [OPENING.strip(), "## run", COMMANDS["run"]]
    for group in run._action_groups:
        if actions := shown(group._group_actions):
            section = actions[0].dest.rpartition(".")[0]
            is_section = section and all(action.dest.startswith(section) for action in actions)
            parts += [f"### {section}"] * bool(is_section) + [
                f"{group.title}.".replace("Holds every setting of a run", "The other general options"),
                table(actions),
            ]
    settings = {action.dest for action in run._actions}
    for command, summary in COMMANDS.items():
        if command != "run":
            actions = parser_of(command)._actions
            takes_settings = "methods" in {action.dest for action in actions}
            own = [action for action in shown(actions) if not (takes_settings and action.dest in settings)]
            parts += [f"## {command}", summary + " It takes the options of `run`." * takes_settings]
            parts += [table(own)] * bool(own)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    print(page(), end="")
