"""Runs the `moralpath` command, which has a module here for each subcommand."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from moralpath.errors import MoralpathError


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 2 for a user's mistake, and 1 for damage, a failed cell or a failed method."""
    from moralpath.cli.parser import parse

    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_printable(message)}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal's encoding has an α.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        command, parsed = parse(arguments)
        return command.main(parsed)
    except MoralpathError as error:
        print(f"error: {_printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumable = arguments[0] in ("run", "reproduce", "trace", "stage", "ablate", "evaluate", "cases")
        advice = " What was finished is kept: run again to resume." if resumable else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _printable(message: object) -> str:
    from moralpath.report.terminal import printable  # This import is too slow for `--help`.

    return printable(message)
