"""`ablate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from moralpath.ablate.gathering import FORMATS, sheets, write_tables
from moralpath.ablate.grid import Cell, Grid, read_grid
from moralpath.ablate.sweep import Ablation, Forecast, Outcome, forecast
from moralpath.errors import MoralpathError
from moralpath.loops.executor import Executor
from moralpath.pipeline.corpus import Corpus
from moralpath.pipeline.outputs import check_folder
from moralpath.report.terminal import say, show, table
from stores import Store


def ablate(arguments: Sequence[str]) -> int:
    """Run a grid of settings on one store, into one table. Any option of `run` applies to every cell."""
    parsed, overrides = _parser().parse_known_args(arguments)
    grid_file, *settings = parsed.config
    grid = read_grid(Path(grid_file), [*(f"--config={file}" for file in settings), *overrides])
    cells, console, progress = grid.cells(), Console(), Console(stderr=True)
    shared, outcomes = cells[0].config, []
    out = Path(shared.out).expanduser()
    with Executor(shared.devices, shared.compute.accelerator, progress) as executor:
        lacking = _preview(console, grid, cells)
        if parsed.dry_run:
            return 0
        check_folder(shared.out)
        for store in {cell.config.store for cell in lacking}:
            Store(store).prepare()
        for outcome in Ablation(grid, executor, progress).run(cells):
            outcomes.append(outcome)
            write_tables(outcomes, out, parsed.format)  # So an interruption leaves the cells that ended.
    _conclude(console, outcomes, out)
    return 1 if any(outcome.error for outcome in outcomes) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("moralpath ablate", description=ablate.__doc__, allow_abbrev=False)
    files = "the grid; further files hold settings"
    parser.add_argument("--config", required=True, action="append", metavar="FILE", help=files)
    parser.add_argument("--format", nargs="+", default=[], choices=FORMATS, help="more tables to write")
    parser.add_argument("--dry_run", "--dry-run", action="store_true", help="only show what would run")
    return parser


def _preview(console: Console, grid: Grid, cells: Sequence[Cell]) -> list[Cell]:
    """Show what will run, and return the cells that have something to compute."""
    forecasts = [forecast(cell) for cell in cells]
    if forecasts[0].error and all(found.error == forecasts[0].error for found in forecasts):
        raise MoralpathError(forecasts[0].error)
    rows = ((cell.name, _to_compute(found)) for cell, found in zip(cells, forecasts, strict=True))
    console.print(table(("cell", "to compute"), rows))
    if grid.best is not None:
        _preview_follow_up(console, grid.cells_at(cells[0]))
    return [cell for cell, found in zip(cells, forecasts, strict=True) if found.lacking]


def _preview_follow_up(console: Console, cells: Sequence[Cell]) -> None:
    """Too little data would otherwise show only after the whole search."""
    say(console, f"Cells to follow on the test split, at each model's best: {len(cells)}.")
    for cell in cells:
        try:
            Corpus(cell.config)
        except MoralpathError as error:
            say(console, f"One of them will fail: {error}", "yellow")


def _to_compute(found: Forecast) -> str:
    if found.error:
        return f"will fail: {found.error}"
    if len(found.lacking) > 4:
        return f"{found.lacking[0]} and later stages"
    return ", ".join(found.lacking) or "nothing"


def _conclude(console: Console, outcomes: Sequence[Outcome], out: Path) -> None:
    for sheet in sheets(outcomes, intervals=False):
        show(console, sheet)
    for outcome in outcomes:
        if any(later.follows == outcome.number for later in outcomes):
            say(
                console, f"The widest gap between the poles is in cell {outcome.number}: {outcome.cell.name}."
            )
        if outcome.error:
            say(console, f"Cell {outcome.number} failed ({outcome.cell.name}): {outcome.error}", "red")
    say(console, f"See {out}/ablation.csv and ablation.json, and each cell's files in {out}/cells.", "bold")
