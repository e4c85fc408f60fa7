"""Implements the command `ablate`, which runs a grid of settings."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.ablate.grid import Cell, Grid, read_grid
from moralpath.ablate.leaks import refuse_leaks
from moralpath.ablate.plotting import CHARTS, MAX_CURVES, chart_files, curves
from moralpath.ablate.running import Ablation, Forecast, Outcome, forecast
from moralpath.ablate.tables import table_files, text_tables
from moralpath.cli.settings import typed_settings
from moralpath.errors import MoralpathError
from moralpath.options import add_settings, read_settings
from moralpath.pipeline.ranks import Ranks
from moralpath.report.terminal import print_table, print_text, table
from moralpath.runs.folder import OutputFolder
from stores import Store


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the grid's file, the extra formats, and an option for every setting."""
    add = parser.add_argument
    add("--config", required=True, action="append", metavar="FILE", help="The grid, then any settings.")
    add("--format", nargs="+", choices=["markdown", "latex"], help="More formats to write the tables in.")
    add("--dry_run", "--dry-run", action="store_true", help="Show what would run, and stop.")
    add_settings(parser)


def main(parsed: Namespace) -> int:
    """Run a grid of settings on one store, into one table. Any option of `run` applies to every cell."""
    grid_file, *settings_files = parsed.config
    grid = read_grid(Path(grid_file), [*map(read_settings, settings_files), typed_settings(parsed)])
    cells = grid.cells()
    config = cells[0].config
    formats = parsed.format or ()
    folder = OutputFolder(config.out, "ablate")
    progress = Console(stderr=True)
    outcomes: list[Outcome] = []
    with Ranks(config.devices, config.compute.accelerator, progress) as ranks:
        stores_to_write = _preview(grid, cells)
        follow_ups = [later for cell in cells if grid.best is not None for later in grid.cells_at(cell)]
        refuse_leaks([*cells, *follow_ups])
        if parsed.dry_run:
            return 0
        images = [f"{chart.file}.{suffix}" for chart in CHARTS for suffix in ("png", "pdf", "svg")]
        folder.check([*table_files([], formats), *images])
        for store in stores_to_write:
            Store(store).prepare()
        folder.clear()
        for earlier_cell in folder.path.glob("cells/*"):
            OutputFolder(earlier_cell, "run").clear()
        for outcome in Ablation(grid, ranks, progress).run(cells):
            outcomes.append(outcome)
            folder.write(table_files(outcomes, formats))  # An interruption then leaves the finished cells.
    _print_results(outcomes, folder.path)
    folder.write({**table_files(outcomes, formats), **_draw_charts(outcomes, folder.path)})
    return 1 if any(outcome.error for outcome in outcomes) else 0


def _preview(grid: Grid, cells: Sequence[Cell]) -> set[str]:
    """Shows what each cell will compute, and returns the stores that will be written to."""
    console = Console()
    forecasts = [(cell, forecast(cell)) for cell in cells]
    errors = {expected.error for _, expected in forecasts}
    if len(errors) == 1 and None not in errors:
        raise MoralpathError(errors.pop())
    rows = [(cell.name, _describe_work(expected)) for cell, expected in forecasts]
    console.print(table(("cell", "to compute"), rows))
    if grid.best is not None:
        follow_ups = grid.cells_at(cells[0])
        print_text(console, f"Cells to follow on the test split, at each model's best: {len(follow_ups)}.")
        for expected in map(forecast, follow_ups):
            if expected.unreadable:  # Bad data would otherwise show only after the whole search.
                print_text(console, f"One of them will fail: {expected.unreadable}", "yellow")
    return {cell.config.store for cell, expected in forecasts if expected.lacking}


def _describe_work(expected: Forecast) -> str:
    if expected.error:
        return f"will fail: {expected.error}"
    if len(expected.lacking) > 4:
        return f"{expected.lacking[0]} and later stages"
    return ", ".join(expected.lacking) or "nothing"


def _print_results(outcomes: Sequence[Outcome], out: Path) -> None:
    console = Console()
    tables = text_tables(outcomes, intervals=False)
    for text_table in tables:
        print_table(console, text_table)
    if tables and "seeds" in tables[0].headings:
        legend = f"Figures are the mean ± the standard deviation over seeds: {out}/ablation-seeds.csv."
        print_text(console, legend)
    cells_by_warning = defaultdict(list)
    for outcome in outcomes:
        if outcome.results:
            for warning in outcome.results["warnings"]:
                cells_by_warning[warning].append(str(outcome.number))
    for warning, numbers in cells_by_warning.items():
        noun = "cell" if len(numbers) == 1 else "cells"
        print_text(console, f"Warning ({noun} {', '.join(numbers)}): {warning}", "yellow")
    for outcome in outcomes:
        name = outcome.cell.name
        if any(later.follows == outcome.number for later in outcomes):
            print_text(console, f"The widest gap between the poles is in cell {outcome.number}: {name}.")
        if outcome.error:
            print_text(console, f"Cell {outcome.number} failed ({name}): {outcome.error}", "red")
    print_text(console, f"See {out}/ablation.csv and .json, and each cell's files in {out}/cells.", "bold")


def _draw_charts(outcomes: Sequence[Outcome], out: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for chart in CHARTS:
        labelled = curves(outcomes, chart)
        if labelled:
            files |= chart_files(labelled, chart)
            cut = f", for the first {MAX_CURVES} of {len(labelled)}" if len(labelled) > MAX_CURVES else ""
            print_text(
                Console(), f"Swing against KL is in {out}/{chart.file}.png, .pdf and .svg{cut}.", "bold"
            )
    return files
