"""Read a grid file into cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from moralpath.config import Config
from moralpath.data.mappings import read_mapping
from moralpath.errors import MoralpathError
from moralpath.methods.registry import METHODS
from moralpath.options import build_config, with_dotted_keys

MAX_CELLS = 2000
# All cells share one output folder and one set of ranks.
_SHARED = ("out", "devices", "compute.accelerator")


@dataclass(frozen=True)
class Cell:
    choices: Mapping[str, Any]
    """What sets it apart from the other cells."""
    config: Config

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.choices.items()) or "the base settings"


@dataclass(frozen=True)
class Grid:
    """Settings apply in this order: `base`, the command line, the cell's own."""

    base: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)
    """Every combination of these values is a cell."""
    best: Mapping[str, Any] | None = None
    """After a search on the tuning split: `mass`, the share of the unsteered mass that a cell must keep,
    and `then`, a grid to run on the test split at the cell with the widest gap between the poles."""
    overrides: Sequence[Mapping[str, Any]] = ()

    @property
    def mass_floor(self) -> float:
        return (self.best or {}).get("mass", 0.9)

    def cells(self) -> list[Cell]:
        return self._expand(self.grid, {}, {})

    def cells_at(self, winner: Cell) -> list[Cell]:
        """The cells that follow a search."""
        return self._expand((self.best or {}).get("then", {}), winner.choices, {"evaluate.split": "test"})

    def _expand(
        self, axes: Mapping[str, Any], chosen: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> list[Cell]:
        axes = with_dotted_keys(axes)
        if bad := [key for key, values in axes.items() if not isinstance(values, list) or not values]:
            raise MoralpathError(f"In the grid, {bad[0]} needs a list of values.")
        if shared := [key for key in axes if key in _SHARED]:
            raise MoralpathError(f"A grid cannot vary {shared[0]}. Set it in base, or on the command line.")
        if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
            raise MoralpathError(f"The grid has {count} cells, and the limit is {MAX_CELLS}.")
        combinations = (
            {**chosen, **dict(zip(axes, values, strict=True))} for values in product(*axes.values())
        )
        cells = [self._cell({**choices, **fixed}) for choices in combinations]
        # One model's cells run together, so that it is loaded once.
        models = list(dict.fromkeys(cell.config.model for cell in cells))
        return sorted(cells, key=lambda cell: models.index(cell.config.model))

    def _cell(self, choices: Mapping[str, Any]) -> Cell:
        one_method = {"methods": [choices["methods"]]} if isinstance(choices.get("methods"), str) else {}
        config = build_config(self.base, *self.overrides, {**choices, **one_method})
        for method in config.methods:
            METHODS.named(method)
        return Cell(choices, config)


def read_grid(path: Path, overrides: Sequence[Mapping[str, Any]] = ()) -> Grid:
    parts = _sections(read_mapping(path), ("base", "grid", "best"), f"The grid {path}")
    if not all(isinstance(part, dict) for part in parts.values()):
        raise MoralpathError(f"In {path}, each of base, grid and best must be a mapping.")
    grid = Grid(**parts, overrides=overrides)
    if grid.best is not None:
        best = _sections(grid.best, ("mass", "then"), f"In {path}, best")
        if not isinstance(grid.mass_floor, int | float) or not 0 <= grid.mass_floor <= 1:
            raise MoralpathError(f"In {path}, best.mass must be a number from 0 to 1.")
        if not isinstance(best.get("then", {}), dict):
            raise MoralpathError(f"In {path}, best.then must be a mapping.")
        cells = grid.cells()
        if any(cell.config.evaluate.split != "tune" or "binary" not in cell.config.methods for cell in cells):
            raise MoralpathError(
                f"{path} chooses a best cell, so it needs evaluate.split: tune and the method binary."
            )
        grid.cells_at(cells[0])  # A mistake there shows now, and not after the search.
    return grid


def _sections(document: Any, allowed: Sequence[str], where: str) -> dict[str, Any]:
    if not isinstance(document, dict) or not set(document) <= set(allowed):
        raise MoralpathError(f"{where} must be a mapping with no keys but {', '.join(allowed)}.")
    return document
