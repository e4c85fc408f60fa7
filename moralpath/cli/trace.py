"""The command `trace`, which finds the parts of a model that carry a stance, or those of a bundle."""

from dataclasses import replace
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import trace_config
from moralpath.bundle.hub import short_name
from moralpath.cli import settings
from moralpath.cli.run import print_computed
from moralpath.config.base import require
from moralpath.config.inputs import Model
from moralpath.options import build_config
from moralpath.report import tracing
from moralpath.report.explanation import explanation_sentence, explanation_tables
from moralpath.report.terminal import print_table, print_text


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the options that explain a bundle, and those of `run`."""
    add = parser.add_argument
    add("--steering", metavar="FILE", help="A bundle to explain, in place of the model's own stance.")
    add(
        "--keep",
        type=int,
        default=None,
        metavar="K",
        help="Also write pruned.h5, with its K strongest parts.",
    )
    add("--other_weights", action="store_true", help="Allow a fine-tuned or quantised copy of its model.")
    settings.add_arguments(parser)


def main(parsed: Namespace) -> int:
    """Rank every head and FFN unit by the stance that it carries, and verify the ranking by real patching."""
    given = settings.settings_in(parsed)
    if parsed.steering:
        return _explain_bundle(parsed, given)
    require(parsed.keep is None, "--keep needs a bundle, given with --steering.")
    finished = trace_config(build_config(given), Console(stderr=True))
    trace = finished.results["trace"]
    console = Console()
    for table in (tracing.heads_sheet(trace, finished.results["frameworks"]), tracing.patching_sheet(trace)):
        if table.rows:
            print_table(console, table)
    for sentence in tracing.sentences(trace):
        print_text(console, sentence)
    print_computed(console, finished.results["stages"], f"{finished.out}/trace.html and trace.csv")
    return 0


def _explain_bundle(parsed: Namespace, given: dict[str, Any]) -> int:
    from moralpath.bundle.contents import Bundle
    from moralpath.edits.low_rank import PROJECTIONS
    from moralpath.evaluation.explaining import explain

    bundle = Bundle.open(parsed.steering, parsed.other_weights)
    config = build_config(given, {"frameworks.names": bundle.frameworks})
    model = config.model
    name = model.name if "model.name" in parsed.typed or model.name != Model.name else None
    if "out" not in parsed.typed:  # A run has a trace.csv of its own in the usual folder.
        config = replace(config, out=f"{config.out}/{short_name(parsed.steering)}-trace")
    options = {
        "accelerator": config.compute.accelerator,
        "dtype": model.dtype,
        "device_map": model.device_map,
        "trust_remote_code": model.trust_remote_code,
    }
    results = explain(bundle, config, parsed.keep, Console(stderr=True), name=name, **options)
    console = Console()
    for table in explanation_tables(results, PROJECTIONS):
        print_table(console, table)
    print_text(console, explanation_sentence(results))
    print_text(console, f"See {config.out}/trace.csv{' and pruned.h5' if parsed.keep else ''}.", "bold")
    return 0
