"""The command line. Only the command asked for is imported, so that the light ones answer at once."""

import argparse
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from moralpath.errors import MoralpathError
from moralpath.version import VERSION
from stores import StoreError

_COMMANDS = {
    "run": ("pipeline:run", "every stage, then the report"),
    "stage": ("pipeline:stage", "one stage, from what the store holds"),
    "status": ("status:status", "what is cached, what would run and why"),
    "ablate": ("ablate:ablate", "a grid of settings, one table"),
    "generate": ("generate:generate", "steered answers, from a bundle"),
    "check": ("check:check", "can this model be steered, and how"),
    "store": ("store:store", "ls, verify, gc or export a store"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 2 for a user's mistake, and 1 for damage or a failed cell."""
    parser = argparse.ArgumentParser(
        prog="moralpath",
        description="Find where a language model's moral pathways split, and steer it to any mix.",
        epilog="\n".join(["commands:", *(f"  {name:<10}{text}" for name, (_, text) in _COMMANDS.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"moralpath {VERSION}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the commands below")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        return resolve_name(f"moralpath.cli.{_COMMANDS[command][0]}")(arguments[1:])
    except (MoralpathError, StoreError) as error:
        from moralpath.report.terminal import printable

        print(f"error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept: run again to resume.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
