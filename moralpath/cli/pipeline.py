"""`run` and `stage`."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from moralpath.api import run_config
from moralpath.loops.executor import Executor
from moralpath.options import config_parser, parse, to_config
from moralpath.pipeline.graph import Cache
from moralpath.pipeline.outputs import check_folder, write_outputs
from moralpath.pipeline.plan import Plan
from moralpath.pipeline.running import Running
from moralpath.report import tables
from moralpath.report.summary import sentences
from moralpath.report.terminal import say, show
from moralpath.stages import STAGES
from stores import Store


def run(arguments: Sequence[str]) -> int:
    """Run every stage that the store lacks, then write the report, the results and the bundles."""
    parser = config_parser("run", run.__doc__)
    finished = run_config(to_config(parser, parse(parser, arguments)), Console(stderr=True))
    _show(finished.results, finished.out)
    return 0


def stage(arguments: Sequence[str]) -> int:
    """Run one stage, from what the store holds."""
    parser = config_parser("stage", stage.__doc__)
    parser.add_argument("name", choices=list(STAGES), help="The stage.")
    parser.add_argument("--force", action="store_true", help="Compute it even if it is cached.")
    parsed = parse(parser, arguments)
    config, console = to_config(parser, parsed), Console()
    with Executor(config.devices, config.compute.accelerator, Console(stderr=True)) as executor:
        running = Running(plan := Plan(config, Cache(Store(config.store))), executor)
        if parsed.name == "report":
            check_folder(config.out)
        running.only(parsed.name, parsed.force)
    say(console, f"{parsed.name}: {running.stages.get(parsed.name, 'not needed by these methods')}")
    if parsed.name == "branches":
        say(console, f"Branch layers: {plan.fitting.branch_layers()}")
    elif parsed.name == "report":
        cached = {job.stage: "cached" for job in plan.jobs()}
        _show(write_outputs(plan, cached | running.stages), config.out)
    return 0


def _show(results: dict[str, Any], out: Any) -> None:
    console = Console()
    shown = [tables.Subject({"method": name}, figures) for name, figures in tables.subjects(results).items()]
    show(console, tables.overview(shown))
    for sentence in sentences(results):
        say(console, sentence)
    for warning in results["warnings"]:
        say(console, f"Warning: {warning}", "yellow")
    computed = [stage for stage, state in results["stages"].items() if state == "computed"]
    say(
        console,
        f"Computed: {', '.join(computed) or 'nothing, all was cached'}. See {out}/report.html.",
        "bold",
    )
