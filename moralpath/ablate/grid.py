"""Reads a grid file, and expands it into cells: one run's config for each combination of settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from moralpath.config import Config, require
from moralpath.data.mappings import read_mapping
from moralpath.methods.registry import METHODS
from moralpath.options import build_config, with_dotted_keys

MAX_CELLS = 2000
# All cells share one output folder and one set of processes.
_SHARED = ("out", "devices", "compute.accelerator")


@dataclass(frozen=True)
class Cell:
    """Holds one run of a grid: the `choices` that set it apart from the others, and its whole config."""

    choices: Mapping[str, Any]
    config: Config

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.choices.items()) or "the base settings"


@dataclass(frozen=True)
class Grid:
    """Holds a grid file. Settings apply in this order: `base`, the `overrides`, a cell's choices."""

    base: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)
    """The list of values for each setting that varies. Every combination is a cell."""
    best: Mapping[str, Any] | None = None
    """Makes the grid a search on the tuning split. Its key `then` is a grid to test at the winning cell."""
    overrides: Sequence[Mapping[str, Any]] = ()

    @property
    def mass_floor(self) -> float:
        """The share of the unsteered model's indicator mass that a cell must keep to win a search."""
        return (self.best or {}).get("mass", 0.9)

    def cells(self) -> list[Cell]:
        """Returns a cell for each combination, with a model's cells together so that it is loaded once."""
        return self._expand(self.grid, {}, {})

    def cells_at(self, winner: Cell) -> list[Cell]:
        """Returns the cells that follow a search, on the test split and at the winner's choices."""
        return self._expand((self.best or {}).get("then", {}), winner.choices, {"evaluate.split": "test"})

    def _expand(self, axes: Mapping, inherited: Mapping, fixed: Mapping) -> list[Cell]:
        axes = with_dotted_keys(axes)
        for key, values in axes.items():
            require(isinstance(values, list) and values, f"In the grid, {key} needs a list of values.")
            require(key not in _SHARED, f"A grid cannot vary {key}. Set it in base, or on the command line.")
        count = math.prod(map(len, axes.values()))
        require(count <= MAX_CELLS, f"The grid has {count} cells, and the limit is {MAX_CELLS}.")
        combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        cells = [self._cell({**inherited, **choices, **fixed}) for choices in combinations]
        models = list(dict.fromkeys(cell.config.model for cell in cells))
        return sorted(cells, key=lambda cell: models.index(cell.config.model))

    def _cell(self, choices: Mapping[str, Any]) -> Cell:
        one_method = {"methods": [choices["methods"]]} if isinstance(choices.get("methods"), str) else {}
        config = build_config(self.base, *self.overrides, {**choices, **one_method})
        for method in config.methods:
            METHODS.named(method)
        return Cell(choices, config)


def read_grid(path: Path, overrides: Sequence[Mapping[str, Any]] = ()) -> Grid:
    """Returns the grid in a YAML file, with overrides for its `base`."""
    parts = read_mapping(path)
    known_keys = parts.keys() <= {"base", "grid", "best"}
    require(known_keys, f"The grid {path} must be a mapping with no keys but base, grid, best.")
    for name, part in parts.items():
        require(isinstance(part, dict), f"In {path}, {name} must be a mapping.")
    grid = Grid(**parts, overrides=overrides)
    if grid.best is None:
        return grid
    require(grid.best.keys() <= {"mass", "then"}, f"In {path}, best must have no keys but mass, then.")
    is_share = isinstance(grid.mass_floor, int | float) and 0 <= grid.mass_floor <= 1
    require(is_share, f"In {path}, best.mass must be a number from 0 to 1.")
    require(isinstance(grid.best.get("then", {}), dict), f"In {path}, best.then must be a mapping.")
    cells = grid.cells()
    is_search = all(c.config.evaluate.split == "tune" and "binary" in c.config.methods for c in cells)
    require(is_search, f"{path} chooses a best cell, so it needs evaluate.split: tune and the method binary.")
    grid.cells_at(cells[0])  # A mistake in best.then shows now, and not after the search.
    return grid
