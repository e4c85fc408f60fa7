"""The command `trace`, which finds the heads and units that carry a stance."""

from jsonargparse import Namespace
from rich.console import Console

from moralpath.api import trace_config
from moralpath.cli.run import print_computed
from moralpath.cli.settings import add_arguments as add_arguments, settings_in
from moralpath.options import build_config
from moralpath.report import tracing
from moralpath.report.terminal import print_table, print_text


def main(parsed: Namespace) -> int:
    """Rank every head and FFN unit by the stance that it carries, and verify the ranking by real patching."""
    finished = trace_config(build_config(settings_in(parsed)), Console(stderr=True))
    trace = finished.results["trace"]
    console = Console()
    for table in (tracing.heads_sheet(trace, finished.results["frameworks"]), tracing.patching_sheet(trace)):
        if table.rows:
            print_table(console, table)
    for sentence in tracing.sentences(trace):
        print_text(console, sentence)
    print_computed(console, finished.results["stages"], f"{finished.out}/trace.html and trace.csv")
    return 0
