"""Runs a grid's cells, one after the other, on one set of ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from moralpath.ablate.grid import Cell, Grid
from moralpath.errors import MoralpathError
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.report.results import Results
from moralpath.report.terminal import print_text
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import check_outputs, write_outputs
from moralpath.runs.scheduling import Scheduler
from moralpath.runs.status import status
from stores import Store


@dataclass(frozen=True)
class Outcome:
    """Holds what became of one cell: its results, an error, or both if only some of its methods failed."""

    number: int
    cell: Cell
    results: Results | None = None
    error: str | None = None
    follows: int | None = None
    """For a cell that was run at the settings that won a search, this is the winner's number."""


class Forecast(NamedTuple):
    """Tells what a cell would do if it ran now."""

    lacking: list[str]
    """These are the stages that the store lacks. An earlier cell may yet compute some of them."""
    unreadable: str | None = None
    """This says what is wrong with its data, its model or its store."""
    obstacle: str | None = None
    """This says why none of its methods can be fitted."""

    @property
    def error(self) -> str | None:
        return self.unreadable or self.obstacle


def forecast(cell: Cell) -> Forecast:
    """Plans a cell without computing anything."""
    try:
        experiment = Experiment(cell.config, JobStore(Store(cell.config.store), thorough=False))
        lacking = [stage for stage, state, _ in status(experiment) if state != "cached" and stage != "report"]
    except MoralpathError as error:
        return Forecast([], unreadable=str(error))
    return Forecast(lacking, obstacle=experiment.obstacle())


class Ablation:
    """Runs the cells of a grid, and those that follow its search."""

    def __init__(self, grid: Grid, ranks: Ranks, console: Console) -> None:
        self._grid = grid
        self._ranks = ranks
        self._console = console
        self._stores: dict[str, JobStore] = {}
        self._numbers = count(1)

    def run(self, cells: Sequence[Cell]) -> Iterator[Outcome]:
        """Yields each outcome as its cell ends. A model's search is followed up before the next loads."""
        for model in dict.fromkeys(cell.config.model for cell in cells):
            searched = []
            for cell in (cell for cell in cells if cell.config.model == model):
                searched.append(self._run_cell(cell))
                yield searched[-1]
            if self._grid.best is not None:
                yield from self._follow_up(searched)

    def _run_cell(self, cell: Cell) -> Outcome:
        number = next(self._numbers)
        print_text(self._console, f"Cell {number}: {cell.name}", "bold")
        try:
            config = replace(cell.config, out=str(Path(cell.config.out, "cells", str(number))))
            store = self._stores.setdefault(config.store, JobStore(Store(config.store)))
            experiment = Experiment(config, store)
            check_outputs(experiment, report=False)
            scheduler = Scheduler(experiment, self._ranks)
            scheduler.through("metrics")
            results = write_outputs(experiment, scheduler.stages).results
        except Exception as error:  # One cell's fault, even a bug, must not cost the others.
            message = str(error) if isinstance(error, MoralpathError) else f"{type(error).__name__}: {error}"
            print_text(self._console, f"Failed: {message}", "red")
            return Outcome(number, cell, error=message)
        unfitted = " ".join(f"{name} was not fitted. {why}" for name, why in results["failed"].items())
        return Outcome(number, cell, results, unfitted or None)

    def _follow_up(self, searched: Sequence[Outcome]) -> Iterator[Outcome]:
        winner = widest_gap(searched, self._grid.mass_floor)
        if winner:
            for cell in self._grid.cells_at(winner.cell):
                yield replace(self._run_cell(cell), follows=winner.number)
            return
        error = f"No cell kept {self._grid.mass_floor:.0%} of the indicator mass. Lower best.mass."
        if not any(outcome.results for outcome in searched):
            error = "Every cell of the search failed, so there is no best."
        config = searched[0].cell.config
        yield Outcome(next(self._numbers), Cell({"best of": config.model.name}, config), error=error)


def widest_gap(searched: Sequence[Outcome], mass_floor: float) -> Outcome | None:
    """Returns the cell whose poles lie furthest apart the right way round, of those that keep the mass."""
    gaps = []
    for outcome in searched:
        results = outcome.results
        poles = results["poles"] if results else None
        if results and poles and poles["least_mass"] >= mass_floor * results["unsteered"]["least_mass"]:
            gaps.append((poles["swing"], outcome))
    return max(gaps, key=lambda gap: gap[0])[1] if gaps else None
