"""`status`, apart from `run` so that it imports neither numpy nor h5py."""

from collections.abc import Sequence

from rich.console import Console

from moralpath.options import config_parser, parse, to_config
from moralpath.pipeline import status as stage_status
from moralpath.pipeline.graph import Cache
from moralpath.pipeline.plan import Plan
from moralpath.report.terminal import say, table
from stores import Store


def status(arguments: Sequence[str]) -> int:
    """Show what is cached, what a run would compute, and why. It checks sizes; `store verify` checks bits."""
    parser = config_parser("status", status.__doc__)
    config, console = to_config(parser, parse(parser, arguments)), Console()
    plan = Plan(config, Cache(Store(config.store), thorough=False))
    console.print(table(("stage", "state", "why"), stage_status.status(plan)))
    if plan.obstacle:
        say(console, plan.obstacle, "yellow")
    return 0
