"""`run`."""

from collections.abc import Mapping
from typing import Any

from jsonargparse import Namespace
from rich.console import Console

from moralpath.api import run_config
from moralpath.cli.settings import add_arguments, settings_in
from moralpath.options import build_config
from moralpath.report import tables
from moralpath.report.summary import sentences
from moralpath.report.terminal import print_table, print_text

__all__ = ["add_arguments", "conclude", "main", "say_computed"]


def main(parsed: Namespace) -> int:
    """Run every stage that the store lacks, then write the report, the results and the bundles."""
    finished = run_config(build_config(settings_in(parsed)), Console(stderr=True))
    return conclude(finished.results, finished.out)


def conclude(results: Any, out: Any) -> int:
    """Show the results, and give the exit status."""
    console = Console()
    shown = [tables.Subject({"method": name}, figures) for name, figures in tables.subjects(results).items()]
    print_table(console, tables.overview(shown))
    for sentence in sentences(results):
        print_text(console, sentence)
    for warning in results["warnings"]:
        print_text(console, f"Warning: {warning}", "yellow")
    say_computed(console, results["stages"], f"{out}/report.html")
    return 1 if results["failed"] else 0


def say_computed(console: Console, stages: Mapping[str, str], files: str) -> None:
    computed = ", ".join(stage for stage, state in stages.items() if state == "computed")
    print_text(console, f"Computed: {computed or 'nothing, all was cached'}. See {files}.", "bold")
