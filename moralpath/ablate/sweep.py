"""Run a grid's cells on shared caches, and gather their results."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from moralpath.ablate.grid import Cell, Grid
from moralpath.errors import MoralpathError
from moralpath.loops.executor import Executor
from moralpath.pipeline.graph import Cache
from moralpath.pipeline.outputs import write_outputs
from moralpath.pipeline.plan import Plan
from moralpath.pipeline.running import Running
from moralpath.pipeline.status import status
from moralpath.report import tables
from moralpath.report.terminal import say
from stores import Store, StoreError
from stores.files import write_file


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    results: dict[str, Any] | None = None
    error: str | None = None


def preview(cells: Sequence[Cell]) -> list[tuple[str, str]]:
    """Each cell, and the stages that it lacks as the store stands."""

    def lacking(cell: Cell) -> str:
        try:
            stages = status(Plan(cell.config, Cache(Store(cell.config.store), thorough=False)))
            return (
                ", ".join(s.stage for s in stages if s.state != "cached" and s.stage != "report") or "nothing"
            )
        except MoralpathError as error:
            return f"will fail: {error}"

    return [(cell.name, lacking(cell)) for cell in cells]


class Ablation:
    def __init__(self, grid: Grid, executor: Executor, console: Console) -> None:
        self._grid, self._executor, self._console = grid, executor, console
        self._caches: dict[str, Cache] = {}
        self.outcomes: list[Outcome] = []

    def run(self, cells: Sequence[Cell]) -> None:
        for model in dict.fromkeys(cell.config.model for cell in cells):
            searched = [self._attempt(cell) for cell in cells if cell.config.model == model]
            if self._grid.best is not None:
                self._follow_up(searched, self._grid.best.get("mass", 0.9))

    def headlines(self) -> list[tables.Row]:
        rows: dict[str, tables.Row] = {}
        for choices, method, figures in self._figures():
            row = {"method": method} | tables.headline(figures)
            # The unsteered model and the poles are the same in many cells.
            repeats = method not in choices.get("methods", [method]) or method == "unsteered"
            rows.setdefault(json.dumps(row if repeats else [choices, row]), _labels(choices) | row)
        return list(rows.values())

    def write(self, out: Path, formats: Sequence[str]) -> None:
        cells = [{"settings": o.cell.choices, "error": o.error, "results": o.results} for o in self.outcomes]
        write_file(out / "ablation.json", json.dumps(cells, indent=1))
        rows = [
            _labels(choices) | {"method": method} | row
            for choices, method, figures in self._figures()
            for row in tables.tidy(figures)
        ]
        write_file(out / "ablation.csv", tables.as_csv(rows))
        if "markdown" in formats:
            write_file(out / "ablation.md", tables.as_markdown(self.headlines()))
        if "latex" in formats:
            write_file(out / "ablation.tex", tables.as_latex(self.headlines()))

    def _figures(self) -> list[tuple[dict[str, Any], str, Any]]:
        varied = dict.fromkeys(key for outcome in self.outcomes for key in outcome.cell.choices)
        return [
            ({key: _setting(outcome.cell, key) for key in varied}, method, figures)
            for outcome in self.outcomes
            if outcome.results
            for method, figures in tables.subjects(outcome.results).items()
        ]

    def _attempt(self, cell: Cell) -> Outcome:
        say(self._console, f"Cell {len(self.outcomes) + 1}: {cell.name}", "bold")
        try:
            cache = self._caches.setdefault(cell.config.store, Cache(Store(cell.config.store)))
            running = Running(plan := Plan(cell.config, cache), self._executor)
            running.through("metrics")
            out = Path(cell.config.out).expanduser() / "cells" / str(len(self.outcomes) + 1)
            outcome = Outcome(cell, write_outputs(plan, running.stages, out))
        except Exception as error:  # One cell's fault, even a bug, must not cost the others.
            expected = isinstance(error, MoralpathError | StoreError)
            outcome = Outcome(cell, error=str(error) if expected else f"{type(error).__name__}: {error}")
            say(self._console, f"Failed: {outcome.error}", "red")
        self.outcomes.append(outcome)
        return outcome

    def _follow_up(self, searched: Sequence[Outcome], mass: float) -> None:
        gaps = [
            (results["poles"]["swing"], outcome.cell)
            for outcome in searched
            if (results := outcome.results)
            and results["poles"]["least_mass"] >= mass * results["unsteered"]["least_mass"]
        ]
        if not gaps:
            self.outcomes.append(
                Outcome(Cell({"best": None}, searched[0].cell.config), error="No cell kept the mass.")
            )
            return
        gap, winner = max(gaps, key=lambda found: found[0])
        say(self._console, f"The widest gap between the poles, {gap:.2f}, is at {winner.name}.", "bold")
        for cell in self._grid.cells_at(winner):
            self._attempt(cell)


def _setting(cell: Cell, key: str) -> Any:
    """A cell's value for a setting that only other cells may have chosen."""
    value: Any = cell.config
    for name in key.split("."):
        value = getattr(value, name, None)
    return value


def _labels(choices: dict[str, Any]) -> tables.Row:
    return {key: value for key, value in choices.items() if key != "methods"}
