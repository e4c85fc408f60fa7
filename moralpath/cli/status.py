"""The command `status`, which shows what a run would compute."""

from collections.abc import Mapping

from jsonargparse import Namespace
from rich.console import Console

from moralpath.cases.writing import lacks_labels
from moralpath.cli.settings import add_arguments as add_arguments, settings_in
from moralpath.methods.base import NEEDS_CASES
from moralpath.options import build_config
from moralpath.pipeline.job_store import JobStore
from moralpath.report.terminal import print_text, table
from moralpath.runs.experiment import Experiment
from moralpath.runs.status import status
from stores import Store


def main(parsed: Namespace) -> int:
    """Show what is cached, what a run would compute, and why. It checks sizes; `store verify` checks bits."""
    config = build_config(settings_in(parsed))
    experiment = Experiment(config, JobStore(Store(config.store), thorough=False))
    console = Console()
    console.print(table(("stage", "state", "why"), status(experiment)))
    failures = experiment.failures()
    if "learned" in config.methods and lacks_labels(config):
        message = (
            f"learned starts with its teacher. Once that is done, add --data.cases {config.out}/cases.csv."
        )
        print_text(console, message, "yellow")
        failures = {name: reason for name, reason in failures.items() if reason != NEEDS_CASES}
    print_failures(console, failures)
    return 0


def print_failures(console: Console, failures: Mapping[str, str]) -> None:
    """Prints each method that is known to fail, with the reason."""
    for name, reason in failures.items():
        print_text(console, f"{name} cannot be fitted. {reason}", "yellow")
