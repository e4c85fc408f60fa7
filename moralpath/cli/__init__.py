"""The command line: one parser, with a subcommand for each module here."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from moralpath.errors import MoralpathError
from stores import StoreError

_RESUMABLE = ("run", "trace", "stage", "ablate")


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 2 for a user's mistake, and 1 for damage, a failed cell or an unfitted method."""
    from moralpath.cli.parser import parse

    warnings.formatwarning = _as_one_line
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal's encoding has an α.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        command, parsed = parse(arguments)
        return command.main(parsed)
    except (MoralpathError, StoreError) as error:
        from moralpath.report.terminal import printable

        print(f"error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        kept = " What was finished is kept: run again to resume." * (arguments[0] in _RESUMABLE)
        print(f"Interrupted.{kept}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _as_one_line(message: Warning | str, *_: object, **__: object) -> str:
    from moralpath.report.terminal import printable

    return f"Warning: {printable(message)}\n"
