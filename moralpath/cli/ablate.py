"""`ablate`."""

from collections.abc import Sequence
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.ablate.gathering import FORMATS, table_files, write_tables
from moralpath.ablate.grid import Cell, Grid, read_grid
from moralpath.ablate.leaks import refuse_leaks
from moralpath.ablate.plotting import CHART_FILES, CHARTS, MAX_CURVES, curves, write_figure
from moralpath.ablate.running import Ablation, Forecast, Outcome, forecast
from moralpath.ablate.series import gather, has_seeds
from moralpath.ablate.sheets import sheets
from moralpath.cli.settings import settings_in
from moralpath.errors import MoralpathError
from moralpath.options import add_settings, read_settings
from moralpath.pipeline.ranks import Ranks
from moralpath.report.terminal import print_table, print_text, table
from moralpath.runs.folder import check_folder, remove_ours
from stores import Store


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        required=True,
        action="append",
        metavar="FILE",
        help="The grid; further files hold settings.",
    )
    add("--format", nargs="+", choices=list(FORMATS), help="More tables to write.")
    add("--dry_run", "--dry-run", action="store_true", help="Only show what would run.")
    add_settings(parser)


def main(parsed: Namespace) -> int:
    """Run a grid of settings on one store, into one table. Any option of `run` applies to every cell."""
    grid_file, *files = parsed.config
    # A default must not override the grid's own setting.
    typed = tuple(f"{option}." for option in parsed.typed)
    options = {name: value for name, value in settings_in(parsed).items() if f"{name}.".startswith(typed)}
    grid = read_grid(Path(grid_file), [*map(read_settings, files), options])
    cells, console, progress = grid.cells(), Console(), Console(stderr=True)
    shared, outcomes = cells[0].config, []
    out = Path(shared.out).expanduser()
    with Ranks(shared.devices, shared.compute.accelerator, progress) as ranks:
        lacking = _preview(console, grid, cells)
        refuse_leaks(
            [*cells, *(later for cell in cells if grid.best is not None for later in grid.cells_at(cell))]
        )
        if parsed.dry_run:
            return 0
        check_folder(shared.out, [*table_files(parsed.format or ()), *CHART_FILES])
        for store in {cell.config.store for cell in lacking}:
            Store(store).prepare()
        earlier = [*table_files(list(FORMATS)), *CHART_FILES]
        remove_ours([*(out / name for name in earlier), *out.glob("cells/*/*.*")])
        for outcome in Ablation(grid, ranks, progress).run(cells):
            outcomes.append(outcome)
            # After each cell, so that an interruption leaves those that ended.
            write_tables(outcomes, out, parsed.format or ())
    _conclude(console, outcomes, out)
    _draw(console, outcomes, out)
    return 1 if any(outcome.error for outcome in outcomes) else 0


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
    print_text(console, f"Cells to follow on the test split, at each model's best: {len(cells)}.")
    for cell in cells:
        if error := forecast(cell).unreadable:
            print_text(console, f"One of them will fail: {error}", "yellow")


def _to_compute(found: Forecast) -> str:
    if found.error:
        return f"will fail: {found.error}"
    if len(found.lacking) > 4:
        return f"{found.lacking[0]} and later stages"
    return ", ".join(found.lacking) or "nothing"


def _conclude(console: Console, outcomes: Sequence[Outcome], out: Path) -> None:
    for sheet in sheets(outcomes, intervals=False):
        print_table(console, sheet)
    if has_seeds(gather(outcomes)):
        print_text(
            console, f"Figures are the mean ± the standard deviation over seeds: {out}/ablation-seeds.csv."
        )
    for outcome in outcomes:
        if any(later.follows == outcome.number for later in outcomes):
            print_text(
                console, f"The widest gap between the poles is in cell {outcome.number}: {outcome.cell.name}."
            )
        if outcome.error:
            print_text(console, f"Cell {outcome.number} failed ({outcome.cell.name}): {outcome.error}", "red")
    print_text(
        console, f"See {out}/ablation.csv and ablation.json, and each cell's files in {out}/cells.", "bold"
    )


def _draw(console: Console, outcomes: Sequence[Outcome], out: Path) -> None:
    for chart in CHARTS:
        if drawn := curves(outcomes, chart):
            write_figure(drawn, chart, out)
            part = f", for the first {MAX_CURVES} of {len(drawn)}" if len(drawn) > MAX_CURVES else ""
            print_text(console, f"Swing against KL is in {out}/{chart.file}.png and .pdf{part}.", "bold")
