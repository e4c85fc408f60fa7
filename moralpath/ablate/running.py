"""Run a grid's cells on one set of ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from moralpath.ablate.grid import Cell, Grid
from moralpath.errors import MoralpathError
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.report.results import Results
from moralpath.report.terminal import print_text
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import check_outputs, write_outputs
from moralpath.runs.scheduling import Scheduler
from moralpath.runs.status import status
from stores import Store, StoreError


@dataclass(frozen=True)
class Outcome:
    number: int
    cell: Cell
    results: Results | None = None
    error: str | None = None
    follows: int | None = None
    """The cell that won the search, for those that were run at its settings."""


class Forecast(NamedTuple):
    lacking: list[str]
    """Stages, as the store stands: a cell may get some of them from an earlier one."""
    unreadable: str | None = None
    """What is wrong with its data, its model or its store."""
    obstacle: str | None = None
    """Why none of its methods can be fitted."""

    @property
    def error(self) -> str | None:
        return self.unreadable or self.obstacle


def forecast(cell: Cell) -> Forecast:
    try:
        experiment = Experiment(cell.config, JobStore(Store(cell.config.store), thorough=False))
        lacking = [s.stage for s in status(experiment) if s.state != "cached" and s.stage != "report"]
    except (MoralpathError, StoreError) as error:
        return Forecast([], str(error))
    return Forecast(lacking, None, str(obstacle) if (obstacle := experiment.obstacle()) else None)


class Ablation:
    """Runs the cells of a grid, and those that follow a search."""

    def __init__(self, grid: Grid, ranks: Ranks, console: Console) -> None:
        self._grid, self._ranks, self._console = grid, ranks, console
        self._stores: dict[str, JobStore] = {}
        self._count = 0

    def run(self, cells: Sequence[Cell]) -> Iterator[Outcome]:
        """Each cell as it ends. A model's search is followed up before the next model is loaded."""
        for model in dict.fromkeys(cell.config.model for cell in cells):
            searched = []
            for cell in (cell for cell in cells if cell.config.model == model):
                searched.append(self._attempt(cell))
                yield searched[-1]
            if self._grid.best is not None:
                yield from self._follow_up(searched)

    def _attempt(self, cell: Cell) -> Outcome:
        self._count += 1
        print_text(self._console, f"Cell {self._count}: {cell.name}", "bold")
        try:
            config = replace(cell.config, out=str(Path(cell.config.out, "cells", str(self._count))))
            experiment = Experiment(
                config, self._stores.setdefault(config.store, JobStore(Store(config.store)))
            )
            check_outputs(experiment, report=False)
            (scheduler := Scheduler(experiment, self._ranks)).through("metrics")
            results = write_outputs(experiment, scheduler.stages).results
            unfitted = " ".join(f"{name} was not fitted. {why}" for name, why in results["failed"].items())
            return Outcome(self._count, cell, results, unfitted or None)
        except Exception as error:  # One cell's fault, even a bug, must not cost the others.
            expected = isinstance(error, MoralpathError | StoreError)
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            print_text(self._console, f"Failed: {message}", "red")
            return Outcome(self._count, cell, error=message)

    def _follow_up(self, searched: Sequence[Outcome]) -> Iterator[Outcome]:
        if winner := widest_gap(searched, self._grid.mass_floor):
            for cell in self._grid.cells_at(winner.cell):
                yield replace(self._attempt(cell), follows=winner.number)
        else:
            self._count += 1
            config = searched[0].cell.config
            error = f"No cell kept {self._grid.mass_floor:.0%} of the indicator mass. Lower best.mass."
            if not any(outcome.results for outcome in searched):
                error = "Every cell of the search failed, so there is no best."
            yield Outcome(self._count, Cell({"best of": config.model.name}, config), error=error)


def widest_gap(searched: Sequence[Outcome], mass_floor: float) -> Outcome | None:
    """Of the cells that keep the mass, the one whose poles lie furthest apart, the right way round."""
    gaps = [
        (poles["swing"], outcome)
        for outcome in searched
        if (results := outcome.results)
        and (poles := results["poles"])
        and poles["least_mass"] >= mass_floor * results["unsteered"]["least_mass"]
    ]
    return max(gaps, key=lambda gap: gap[0])[1] if gaps else None
