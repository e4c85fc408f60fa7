"""Defines the command `reproduce`, which makes the paper's tables and figures."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import run_config
from moralpath.cli.run import print_results
from moralpath.cli.settings import typed_settings
from moralpath.options import add_settings, build_config, read_settings
from moralpath.report.formats import as_csv, as_latex
from moralpath.report.paper import paper_page, paper_tables
from moralpath.runs.folder import OutputFolder

_FILES = ("reproduction.md", "reproduction.csv", "reproduction.tex")


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the options of `run`, which here override configs/paper.yaml."""
    parser.add_argument("--config", action="append", metavar="FILE", help="A YAML file of settings.")
    add_settings(parser)


def main(parsed: Namespace) -> int:
    """Make each table and figure of the paper, with its numbers beside ours."""
    files = ["configs/paper.yaml", *(parsed.config or ())]
    config = build_config(*map(read_settings, files), typed_settings(parsed))
    folder = OutputFolder(config.out, "reproduce")
    folder.check(_FILES)
    results: Any = run_config(config, Console(stderr=True)).results
    tables = paper_tables(results)
    rows = [
        {"table": table.title, "row": " ".join(row[: table.labels]), "column": heading, "value": cell}
        for table in tables
        for row in table.rows
        for heading, cell in list(zip(table.headings, row, strict=True))[table.labels :]
    ]
    latex = "\n".join(map(as_latex, tables))
    folder.write(dict(zip(_FILES, (paper_page(results, tables), as_csv(rows), latex), strict=True)))
    return print_results(results, config.out, "reproduction.md")
