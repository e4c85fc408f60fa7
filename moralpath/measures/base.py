"""Defines what a measurement is, what its summary is given, and what that returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from moralpath import engine
from moralpath.config import Settings
from moralpath.data.mixes import Alpha, Mix, as_mix, corners, weights_by_name
from moralpath.data.prompts import Question
from moralpath.lazy import np
from moralpath.methods.base import Figures, Method
from moralpath.pipeline import Array, Study


class Scores(NamedTuple):
    """Holds a measurement's scores, for one method or for the unsteered model."""

    values: np.ndarray
    """Shape [rows, mixes, ...]. The unsteered model is scored once, and repeated for every mix."""
    alphas: list[Any]
    """The mixes as results.json writes them: numbers for two frameworks, and else weights by name."""
    references: Mapping[str, np.ndarray]
    """The unsteered model's values for each of `Measure.references`."""

    @property
    def mixes(self) -> list[Mix]:
        """Returns each α as a weight for every framework."""
        return [as_mix(alpha) for alpha in self.alphas]

    @property
    def corners(self) -> np.ndarray:
        """Returns, for each framework, the index of the mix in which it weighs most."""
        return np.argmax(self.mixes, axis=0)

    def grouped(self, size: int) -> np.ndarray:
        """Returns the values as [items, size, mixes, ...], where `size` rows in a run make one item."""
        return self.values.reshape(-1, size, *self.values.shape[1:])


@dataclass(frozen=True)
class Result:
    """Holds a summary. A subclass is a frozen dataclass, whose added fields go into results.json.

    A float is one figure, and a list has a figure for each α. `NAME_ci` is the 95% interval of `NAME`,
    or None where there are under four items.
    """

    items: np.ndarray
    """The main figure of each item, of shape [items, mixes]. The store keeps it."""


class Plot(NamedTuple):
    """Describes a panel of the report. Panels with the same `figure` are drawn side by side."""

    title: str
    unit: str
    figure: str = "further"
    is_share: bool = False


class Column(NamedTuple):
    """Names a field of a result that has a value for each α. With a `title`, it gets a table."""

    name: str
    title: str | None = None
    decimals: int = 2
    plot: Plot | None = None


@dataclass(frozen=True)
class Measure:
    """Describes one measurement. A subclass is a frozen dataclass.

    `score` and `summarise` may read only its fields, which are JSON and enter their keys in the store.
    """

    name: str
    chunk: int = 32
    """How many rows are scored together."""
    version: int = 1
    """Raise it when the results of the code change."""

    settings: ClassVar[type[Settings] | None] = None
    """Its section of the configuration, which `study.config.of` returns."""
    asks: ClassVar[bool] = True
    """Whether its rows are Questions, so that a method which rewords the prompt can be measured."""
    pair_only: ClassVar[bool] = True
    """Whether it is defined only for two frameworks, so that a run with more leaves it out."""

    def rows(self, study: Study) -> Sequence[Any]:
        """Returns the rows to score, as JSON, which may be `found`. With none, it is not measured."""
        raise NotImplementedError

    def score(self, model: engine.LanguageModel, rows: Sequence[Any], sweep: engine.Sweep) -> Array:
        """Returns [prompts, settings, ...], named `row setting …`. By default it is `score_options`."""
        return score_options(model, rows, sweep)

    def summarise(self, scores: Scores) -> Result:
        """Returns the figures for results.json. It runs without the model."""
        raise NotImplementedError

    @property
    def columns(self) -> Sequence[Column]:
        """Returns the figures to show against α, in the report and in the files of `ablate`."""
        return ()

    def alphas(self, study: Study) -> Sequence[Alpha]:
        """Returns where to measure: `evaluate.costly_alphas`, or else the corners and the even mix."""
        count = len(study.corpus.names)
        if count == 2:
            return study.config.evaluate.costly_alphas
        return as_alphas([*corners(count), (1 / count,) * count], study.corpus.names)

    def applies_to(self, method: Method | None) -> bool:
        """Returns whether it can measure a method. None stands for the unsteered model."""
        return method is None or method.hooked or self.asks

    def references(self, study: Study) -> Mapping[str, Sequence[Any]]:
        """Returns further rows to score on the unsteered model, for the summary to compare with."""
        return {}

    def is_judged(self, study: Study) -> bool:
        """Returns whether `score` gives free advice, which the run's judge reads before it is summarised."""
        return False

    def for_scoring(self, study: Study) -> Self:
        """Returns a copy whose fields hold what `score` needs of the run."""
        return self

    def for_summary(self, study: Study) -> Self:
        """Returns a copy whose fields hold what `summarise` needs of the run."""
        return self

    def check_scoring(self) -> None:
        """Raises MoralpathError now for anything that would stop `score` later."""

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        """Yields warnings on a method's figures. `unsteered` is empty if only methods are measured."""
        return iter(())


def as_alphas(mixes: Sequence[Mix], names: Sequence[str]) -> list[Alpha]:
    """Returns mixes as results.json writes them: for two frameworks, as the first one's weight."""
    return [mix[0] if len(mix) == 2 else weights_by_name(mix, names) for mix in mixes]


def on_a_line(alphas: Sequence[Alpha]) -> bool:
    """Returns whether the mixes have an order, as those of two frameworks do."""
    return not isinstance(alphas[0], dict)


def score_options(model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
    """Returns the log-probability of the token that starts each option, after the row's opening."""
    return Array(engine.score_question_options(model, rows, sweep), "row setting option")
