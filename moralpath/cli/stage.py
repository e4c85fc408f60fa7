"""`stage`."""

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli import settings
from moralpath.cli.run import conclude
from moralpath.options import build_config
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.jobs import STAGES
from moralpath.pipeline.ranks import Ranks
from moralpath.report.terminal import print_text
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import check_outputs, write_outputs
from moralpath.runs.results import branch_facts
from moralpath.runs.scheduling import Scheduler
from stores import Store


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=STAGES, help="The stage.")
    parser.add_argument("--force", action="store_true", help="Compute it even if it is cached.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Run one stage, from what the store holds."""
    config, console = build_config(settings.settings_in(parsed)), Console()
    with Ranks(config.devices, config.compute.accelerator, Console(stderr=True)) as ranks:
        experiment = Experiment(config, JobStore(Store(config.store)))
        if parsed.name == "report":
            check_outputs(experiment)
        (scheduler := Scheduler(experiment, ranks)).only(parsed.name, parsed.force)
    print_text(console, f"{parsed.name}: {scheduler.stages.get(parsed.name, 'not needed by these methods')}")
    if parsed.name == "report":
        cached = {job.stage: "cached" for job in experiment.jobs()}
        return conclude(write_outputs(experiment, cached | scheduler.stages).results, config.out)
    if parsed.name == "branches" and (points := branch_facts(experiment)["points"]):
        print_text(console, f"Branch layers: {[point['layer'] for point in points]}")
    for name, reason in (failures := experiment.failures()).items():
        print_text(console, f"{name} cannot be fitted. {reason}", "yellow")
    return 1 if failures else 0
