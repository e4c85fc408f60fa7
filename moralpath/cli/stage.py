"""The command `stage`, which runs one stage from what the store holds."""

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.cli import settings
from moralpath.cli.run import print_results
from moralpath.cli.status import print_failures
from moralpath.options import build_config
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.jobs import STAGES
from moralpath.pipeline.ranks import Ranks
from moralpath.report.terminal import print_text
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import check_outputs, write_outputs
from moralpath.runs.results import branch_facts
from moralpath.runs.scheduling import Scheduler
from stores import Store


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=STAGES, help="The stage to run.")
    parser.add_argument("--force", action="store_true", help="Compute it even if it is cached.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Run one stage, from what the store holds."""
    config = build_config(settings.settings_in(parsed))
    with Ranks(config.devices, config.compute.accelerator, Console(stderr=True)) as ranks:
        experiment = Experiment(config, JobStore(Store(config.store)))
        if parsed.name == "report":
            check_outputs(experiment)
        scheduler = Scheduler(experiment, ranks)
        scheduler.only(parsed.name, parsed.force)
    console = Console()
    print_text(console, f"{parsed.name}: {scheduler.stages.get(parsed.name, 'not needed by these methods')}")
    if parsed.name == "report":
        stages = {job.stage: "cached" for job in experiment.jobs()} | scheduler.stages
        return print_results(write_outputs(experiment, stages).results, config.out)
    points = branch_facts(experiment)["points"]
    if parsed.name == "branches" and points:
        print_text(console, f"Branch layers: {[point['layer'] for point in points]}")
    print_failures(console, experiment.failures())
    return 1 if experiment.failures() else 0
