"""`trace`."""

from jsonargparse import Namespace
from rich.console import Console

from moralpath.api import trace_config
from moralpath.cli.run import say_computed
from moralpath.cli.settings import add_arguments, settings_in
from moralpath.options import resolve
from moralpath.report import tracing
from moralpath.report.terminal import say, show

__all__ = ["add_arguments", "main"]


def main(parsed: Namespace) -> int:
    """Rank every head and FFN unit by the stance that it carries, and verify the ranking by real patching."""
    finished, console = trace_config(resolve(settings_in(parsed)), Console(stderr=True)), Console()
    trace = finished.results["trace"]
    for sheet in (tracing.heads_sheet(trace, finished.results["frameworks"]), tracing.patching_sheet(trace)):
        if sheet.rows:
            show(console, sheet)
    for sentence in tracing.sentences(trace):
        say(console, sentence)
    say_computed(console, finished.results["stages"], f"{finished.out}/trace.html and trace.csv")
    return 0
