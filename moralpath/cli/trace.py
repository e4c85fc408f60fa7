"""`trace`."""

from jsonargparse import Namespace
from rich.console import Console

from moralpath.api import trace_config
from moralpath.cli.run import say_computed
from moralpath.cli.settings import add_arguments, settings_in
from moralpath.options import build_config
from moralpath.report import tracing
from moralpath.report.terminal import print_table, print_text

__all__ = ["add_arguments", "main"]


def main(parsed: Namespace) -> int:
    """Rank every head and FFN unit by the stance that it carries, and verify the ranking by real patching."""
    finished, console = trace_config(build_config(settings_in(parsed)), Console(stderr=True)), Console()
    trace = finished.results["trace"]
    for sheet in (tracing.heads_sheet(trace, finished.results["frameworks"]), tracing.patching_sheet(trace)):
        if sheet.rows:
            print_table(console, sheet)
    for sentence in tracing.sentences(trace):
        print_text(console, sentence)
    say_computed(console, finished.results["stages"], f"{finished.out}/trace.html and trace.csv")
    return 0
