"""The pipeline and its bundles, for scripts and notebooks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.loops.executor import Executor
from moralpath.options import resolve
from moralpath.pipeline.graph import Cache
from moralpath.pipeline.outputs import check_folder, write_outputs
from moralpath.pipeline.plan import Plan
from moralpath.pipeline.running import Running
from stores import Store, StoreError, Table

if TYPE_CHECKING:
    import numpy as np

    from moralpath.steering.steering import Steering


def load(path: str | PathLike[str]) -> Steering:
    """Open a bundle, such as `out/causal.h5`."""
    from moralpath.steering.steering import Steering

    return Steering(Path(path))


def run(*configs: str | PathLike[str] | Mapping[str, Any], quiet: bool = False, **settings: Any) -> Run:
    """Run the pipeline, as `moralpath run` does, computing only what the store lacks.

    Args:
        configs: YAML files, or mappings with nested or dotted keys; later ones win.
        quiet: show no progress bars.
        settings: further settings, such as `store="cache"` or `branches={"tau": 0.3}`.
    """
    layers = (config if isinstance(config, Mapping) else [f"--config={Path(config)}"] for config in configs)
    return run_config(resolve(*layers, settings), Console(stderr=True, quiet=quiet))


def run_config(config: Config, console: Console) -> Run:
    with _one_exception(), Executor(config.devices, config.compute.accelerator, console) as executor:
        plan = Plan(config, Cache(Store(config.store)))
        check_folder(config.out)
        running = Running(plan, executor)
        running.through("report")
        return Run(plan, write_outputs(plan, running.stages))


class Run:
    """A finished run. Get one from `moralpath.run`."""

    def __init__(self, plan: Plan, results: dict[str, Any]) -> None:
        self.results = results
        """The contents of results.json."""
        self.out = Path(plan.config.out).expanduser()
        self._plan = plan

    def steering(self, method: str = "causal") -> Steering:
        if method not in self.results["methods"]:
            raise MoralpathError(
                f"This run has no method {method!r}, only {', '.join(self.results['methods'])}."
            )
        return load(self.out / f"{method}.h5")

    def arrays(self) -> dict[str, list[str]]:
        """The names of the run's arrays in the store, each with its dimensions."""
        return {name: table.entries[0].dims(array) for name, (table, array) in self._arrays().items()}

    def array(self, name: str, **where: int) -> np.ndarray:
        """An array, or one index of a named dimension: `array("heads/utilitarian/heads", layer=12)`."""
        if name not in (arrays := self._arrays()):
            raise MoralpathError(f"There is no array {name!r}. The arrays are {', '.join(arrays)}.")
        table, array = arrays[name]
        try:
            with _one_exception():
                return table.read(array, **where)
        except IndexError as error:
            raise MoralpathError(f"{name} has no index {where}: {error}.") from error

    def _arrays(self) -> dict[str, tuple[Table, str]]:
        tables: dict[str, Table] = {}
        for job in self._plan.jobs():
            # Exact mode's reference is the first few rows of an earlier job, and has that job's label.
            tables.setdefault(f"{job.stage}/{job.label}", self._plan.cache.table(job))
        for name, method in self._plan.methods.items():
            if method.source:  # Methods that share their directions share one job, and its one label.
                tables[f"directions/{name}"] = self._plan.cache.table(self._plan.fitting.directions(name))
        return {f"{name}/{array}": (table, array) for name, table in tables.items() for array in table.names}


@contextmanager
def _one_exception() -> Iterator[None]:
    """Users catch MoralpathError; the store's own error is internal."""
    try:
        yield
    except StoreError as error:
        raise MoralpathError(str(error)) from error
