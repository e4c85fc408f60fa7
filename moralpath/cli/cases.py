"""Defines the command `cases`, which has a teacher write a cases file."""

import os

from jsonargparse import Namespace
from rich.console import Console

from moralpath.cases.writing import write_cases
from moralpath.cli.settings import add_arguments as add_arguments, settings_in
from moralpath.config.base import require
from moralpath.options import build_config
from moralpath.pipeline import Study
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.report.formats import as_csv
from moralpath.report.terminal import print_text
from stores import Store
from stores.files import local_path, write_file


def main(parsed: Namespace) -> int:
    """Have a teacher write cases for your frameworks, or label those of --data.cases, into --out."""
    config = build_config(settings_in(parsed))
    path = local_path(config.out, "--out")
    require(path.suffix.lower() == ".csv", "--out must name the file to write, such as cases.csv.")
    # The file is there to be corrected by hand, so it is never replaced.
    taken = f"{path} exists. Move it, or choose another --out."
    require(not os.path.lexists(path), taken)
    console, store = Console(), JobStore(Store(config.store))
    with Ranks(config.devices, config.compute.accelerator, Console(stderr=True)) as ranks:
        rows = write_cases(Study(config, store.store), store, ranks, console).rows
    require(not os.path.lexists(path), taken)
    write_file(path, as_csv(rows))
    print_text(console, f"Wrote {len(rows)} model-labelled cases to {path}.", "bold")
    return 0
