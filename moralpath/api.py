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
from moralpath.options import read_settings, resolve
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import check_folder, write_outputs
from moralpath.runs.scheduling import Scheduler
from stores import Store, Stored, StoreError

if TYPE_CHECKING:
    import numpy as np

    from moralpath.bundle.steering import Steering


def load(path: str | PathLike[str]) -> Steering:
    """Open a bundle, such as `out/causal.h5`."""
    from moralpath.bundle.steering import Steering

    return Steering(Path(path))


def run(*configs: str | PathLike[str] | Mapping[str, Any], quiet: bool = False, **settings: Any) -> Run:
    """Run the pipeline, as `moralpath run` does, computing only what the store lacks.

    Args:
        configs: YAML files, or mappings with nested or dotted keys; later ones win.
        quiet: show no progress bars.
        settings: further settings, such as `store="cache"` or `branches={"tau": 0.3}`.
    """
    layers = (config if isinstance(config, Mapping) else read_settings(config) for config in configs)
    return run_config(resolve(*layers, settings), Console(stderr=True, quiet=quiet))


def run_config(config: Config, console: Console) -> Run:
    with _one_exception(), Ranks(config.devices, config.compute.accelerator, console) as ranks:
        experiment = Experiment(config, JobStore(Store(config.store)))
        check_folder(config.out)
        scheduler = Scheduler(experiment, ranks)
        scheduler.through("report")
        return Run(experiment, write_outputs(experiment, scheduler.stages))


class Run:
    """A finished run. Get one from `moralpath.run`."""

    def __init__(self, experiment: Experiment, results: Any) -> None:
        self.results: dict[str, Any] = results
        """The contents of results.json."""
        self.out = Path(experiment.config.out).expanduser()
        self._experiment = experiment

    def steering(self, method: str = "causal") -> Steering:
        if reason := self.results["failed"].get(method):
            raise MoralpathError(f"{method} was not fitted. {reason}")
        if method not in self.results["methods"]:
            raise MoralpathError(
                f"This run has no method {method!r}, only {', '.join(self.results['methods'])}."
            )
        return load(self.out / f"{method}.h5")

    def arrays(self) -> dict[str, list[str]]:
        """The names of the run's arrays in the store, each with its dimensions."""
        return {name: stored.entries[0].dims(array) for name, (stored, array) in self._arrays().items()}

    def array(self, name: str, **where: int) -> np.ndarray:
        """An array, or one index of a named dimension: `array("heads/utilitarian/heads", layer=12)`."""
        if name not in (arrays := self._arrays()):
            raise MoralpathError(f"There is no array {name!r}. The arrays are {', '.join(arrays)}.")
        stored, array = arrays[name]
        try:
            with _one_exception():
                return stored.read(array, **where)
        except IndexError as error:
            raise MoralpathError(f"{name} has no index {where}: {error}.") from error

    def _arrays(self) -> dict[str, tuple[Stored, str]]:
        stored = {
            f"{job.stage}/{job.label}": self._experiment.store.stored(job) for job in self._experiment.jobs()
        }
        return {f"{name}/{array}": (own, array) for name, own in stored.items() for array in own.names}


@contextmanager
def _one_exception() -> Iterator[None]:
    """Users catch MoralpathError; the store's own error is internal."""
    try:
        yield
    except StoreError as error:
        raise MoralpathError(str(error)) from error
