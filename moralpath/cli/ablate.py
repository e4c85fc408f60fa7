"""`ablate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from moralpath.ablate.grid import read_grid
from moralpath.ablate.sweep import Ablation, preview
from moralpath.loops.executor import Executor
from moralpath.report import tables
from moralpath.report.terminal import say, table


def ablate(arguments: Sequence[str]) -> int:
    """Run a grid of settings on one store, into one table. Any option of `run` applies to every cell."""
    parser = argparse.ArgumentParser("moralpath ablate", description=ablate.__doc__, allow_abbrev=False)
    parser.add_argument(
        "--config",
        required=True,
        action="append",
        metavar="FILE",
        help="the grid; further files hold settings",
    )
    parser.add_argument(
        "--format", nargs="+", default=[], choices=("markdown", "latex"), help="more tables to write"
    )
    parser.add_argument("--dry_run", "--dry-run", action="store_true", help="only show what would run")
    parsed, overrides = parser.parse_known_args(arguments)
    grid_file, *settings = parsed.config
    grid = read_grid(Path(grid_file), [*(f"--config={file}" for file in settings), *overrides])
    cells, console, progress = grid.cells(), Console(), Console(stderr=True)
    first, out = cells[0].config, Path(cells[0].config.out).expanduser()
    with Executor(first.devices, first.compute.accelerator, progress) as executor:
        console.print(table(("cell", "to compute"), preview(cells)))
        if parsed.dry_run:
            return 0
        ablation = Ablation(grid, executor, progress)
        ablation.run(cells)
    ablation.write(out, parsed.format)
    console.print(table(*tables.formatted(ablation.headlines())))
    failed = [outcome for outcome in ablation.outcomes if outcome.error]
    for outcome in failed:
        say(console, f"Failed: {outcome.cell.name}: {outcome.error}", "red")
    say(console, f"See {out}/ablation.csv and {out}/ablation.json.", "bold")
    return 1 if failed else 0
