"""What every measurement is. N is its items, and V values of α."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from moralpath.config import Settings
from moralpath.data.mixes import Alpha, Mix, as_mix
from moralpath.methods.base import Method
from moralpath.pipeline.study import Study
from stores import Array

if TYPE_CHECKING:
    import numpy as np

    from moralpath.engine import LanguageModel, Sweep


class Scores(NamedTuple):
    """What a measurement's scoring found, for one method or for the unsteered model."""

    values: np.ndarray
    """[rows, V, ...]. The unsteered model is scored once, and stands for every α."""
    alphas: list[Any]
    """Numbers; for three frameworks or more, weights by name, with the corners first."""
    references: Mapping[str, np.ndarray]
    """The unsteered model's values, for each of `Measure.references`."""

    @property
    def mixes(self) -> list[Mix]:
        return [as_mix(alpha) for alpha in self.alphas]


@dataclass(frozen=True)
class Result:
    """A subclass is a frozen dataclass, whose own fields are JSON and go into results.json.

    A float is one figure, and a list has a figure for each α. `NAME_ci` is the 95% interval of `NAME`,
    or None where there is only one item.
    """

    items: np.ndarray
    """The main figure of each item: [N, V]. The store keeps it."""


class Plot(NamedTuple):
    """A panel of the report."""

    title: str
    unit: str
    figure: str = "further"
    is_share: bool = False


class Column(NamedTuple):
    """A figure that a result has for each α. Every one goes into `ablate`'s CSV file."""

    name: str
    title: str | None = None
    """Of its table, if it gets one."""
    decimals: int = 2
    plot: Plot | None = None


@dataclass(frozen=True)
class Measure:
    """One thing to measure. A subclass is a frozen dataclass.

    `score` and `summarise` may read only its fields, which are JSON and enter their keys.
    """

    name: str
    chunk: int = 32
    """Rows that are scored together."""
    version: int = 1
    """Raise it when the code's results change."""

    settings: ClassVar[type[Settings] | None] = None
    """Its own section of the configuration, which `study.config.of` gives back."""
    asks: ClassVar[bool] = True
    """Whether its rows are Questions, which a prompt can steer."""
    pair_only: ClassVar[bool] = True
    """Whether it is defined for two frameworks alone. A run with more goes without it."""

    def rows(self, study: Study) -> Sequence[Any]:
        """As JSON, which may be `found`. With none, the measurement is left out."""
        raise NotImplementedError

    def score(self, model: LanguageModel, rows: Sequence[Any], sweep: Sweep) -> Array:
        """[prompts, settings, ...], with the dimensions `row setting …`."""
        raise NotImplementedError

    def summarise(self, scores: Scores) -> Result:
        raise NotImplementedError

    @property
    def columns(self) -> Sequence[Column]:
        return ()

    def alphas(self, study: Study) -> Sequence[Alpha]:
        return study.costly_alphas

    def applies_to(self, method: Method | None) -> bool:
        """None is the unsteered model."""
        return method is None or method.hooked or self.asks

    def references(self, study: Study) -> Mapping[str, Sequence[Any]]:
        """Rows to score on the unsteered model, for the summary to compare with."""
        return {}

    def for_scoring(self, study: Study) -> Self:
        """With the run's settings that `score` needs, in its fields."""
        return self

    def for_summary(self, study: Study) -> Self:
        """With the run's settings that `summarise` needs, in its fields."""
        return self

    def check_scoring(self) -> None:
        """Raise MoralpathError now for what would stop `score` later."""

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        """What one method's figures call for. `unsteered` is empty where only methods are measured."""
        return iter(())


def in_pairs(values: np.ndarray) -> np.ndarray:
    """[2N, ...] -> [N, 2, ...]"""
    return values.reshape(-1, 2, *values.shape[1:])
