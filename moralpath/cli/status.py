"""`status`. It imports neither numpy nor h5py."""

from jsonargparse import Namespace
from rich.console import Console

from moralpath.cli.settings import add_arguments, settings_in
from moralpath.options import build_config
from moralpath.pipeline.graph import JobStore
from moralpath.report.terminal import print_text, table
from moralpath.runs.experiment import Experiment
from moralpath.runs.status import status
from stores import Store

__all__ = ["add_arguments", "main"]


def main(parsed: Namespace) -> int:
    """Show what is cached, what a run would compute, and why. It checks sizes; `store verify` checks bits."""
    config, console = build_config(settings_in(parsed)), Console()
    experiment = Experiment(config, JobStore(Store(config.store), thorough=False))
    console.print(table(("stage", "state", "why"), status(experiment)))
    for name, reason in experiment.failures().items():
        print_text(console, f"{name} cannot be fitted. {reason}", "yellow")
    return 0
