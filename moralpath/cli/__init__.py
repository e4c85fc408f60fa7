"""The command line: one parser, with a subcommand for each module here."""

import os
import sys
import warnings
from collections.abc import Sequence

from moralpath.errors import MoralpathError
from stores import StoreError


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 2 for a user's mistake, and 1 for damage, a failed cell or an unfitted method."""
    from moralpath.cli.parser import parse

    warnings.formatwarning = _as_one_line
    try:
        command, parsed = parse(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
        return command.main(parsed)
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


def _as_one_line(message: Warning | str, *_: object, **__: object) -> str:
    from moralpath.report.terminal import printable

    return f"Warning: {printable(message)}\n"
