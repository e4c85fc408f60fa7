"""The command `run`, which fits and measures the methods."""

from collections.abc import Mapping
from typing import Any

from jsonargparse import Namespace
from rich.console import Console

from moralpath.api import run_config
from moralpath.cli.settings import add_arguments as add_arguments, settings_in
from moralpath.options import build_config
from moralpath.report.summary import sentences, short_table
from moralpath.report.terminal import print_table, print_text


def main(parsed: Namespace) -> int:
    """Run every stage that the store lacks, then write the report, the results and the bundles."""
    run = run_config(build_config(settings_in(parsed)), Console(stderr=True))
    return print_results(run.results, run.out)


def print_results(results: Any, out: Any, page: str = "report.html") -> int:
    """Prints a run's table, verdicts and warnings, and returns its exit status."""
    console = Console()
    print_table(console, short_table(results))
    for sentence in sentences(results):
        print_text(console, sentence)
    for warning in results["warnings"]:
        print_text(console, f"Warning: {warning}", "yellow")
    print_computed(console, results["stages"], f"{out}/{page}")
    return 1 if results["failed"] else 0


def print_computed(console: Console, stages: Mapping[str, str], files: str) -> None:
    """Prints which stages were computed, and which files to open."""
    computed = [stage for stage, state in stages.items() if state == "computed"]
    listed = "every stage" if len(computed) == len(stages) else ", ".join(computed)
    print_text(console, f"Computed: {listed or 'nothing, all was cached'}. See {files}.", "bold")
