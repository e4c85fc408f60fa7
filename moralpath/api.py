"""The pipeline and its bundles, for scripts and notebooks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.options import build_config, read_settings
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.runs.experiment import Experiment
from moralpath.runs.outputs import Outputs, check_outputs, write_outputs
from moralpath.runs.plan import Plan
from moralpath.runs.scheduling import Scheduler
from moralpath.runs.tracing import Tracing
from stores import Store, Stored, StoreError

if TYPE_CHECKING:
    import numpy as np

    from moralpath.bundle.steering import Steering


def load(path: str | PathLike[str], *, other_weights: bool = False) -> Steering:
    """Open a bundle, such as `out/traced.h5`.

    Args:
        other_weights: let it steer a fine-tuned or quantised copy of its model, where it was never measured.
    """
    from moralpath.bundle.steering import Steering

    return Steering(Path(path), other_weights)


def run(*configs: str | PathLike[str] | Mapping[str, Any], quiet: bool = False, **settings: Any) -> Run:
    """Run the pipeline, as `moralpath run` does, computing only what the store lacks.

    Args:
        configs: YAML files, or mappings with nested or dotted keys; later ones win.
        quiet: show no progress bars.
        settings: further settings, such as `store="cache"` or `branches={"tau": 0.3}`.
    """
    return run_config(_resolved(configs, settings), Console(stderr=True, quiet=quiet))


def trace(*configs: str | PathLike[str] | Mapping[str, Any], quiet: bool = False, **settings: Any) -> Trace:
    """Find the heads and units that carry the stance, as `moralpath trace` does. See `run`."""
    return trace_config(_resolved(configs, settings), Console(stderr=True, quiet=quiet))


def _resolved(configs: Sequence[Any], settings: Mapping[str, Any]) -> Config:
    layers = (config if isinstance(config, Mapping) else read_settings(config) for config in configs)
    return build_config(*layers, settings)


def trace_config(config: Config, console: Console) -> Trace:
    with _one_exception(), Ranks(config.devices, config.compute.accelerator, console) as ranks:
        tracing = Tracing(config, JobStore(Store(config.store)))
        tracing.check_outputs()
        scheduler = Scheduler(tracing, ranks)
        scheduler.through("metrics")
        return Trace(tracing, tracing.write_outputs(scheduler.stages))


def run_config(config: Config, console: Console) -> Run:
    with _one_exception(), Ranks(config.devices, config.compute.accelerator, console) as ranks:
        experiment = Experiment(config, JobStore(Store(config.store)))
        check_outputs(experiment)
        scheduler = Scheduler(experiment, ranks)
        scheduler.through("report")
        return Run(experiment, write_outputs(experiment, scheduler.stages))


class _Finished:
    """A command's results, and its arrays in the store."""

    def __init__(self, plan: Plan, results: Any) -> None:
        self.results: dict[str, Any] = results
        """The contents of results.json, or of trace.json."""
        self.out = Path(plan.config.out).expanduser()
        self._run_plan = plan

    def arrays(self) -> dict[str, list[str]]:
        """The names of the arrays, each with its dimensions."""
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
            f"{job.stage}/{job.label}": self._run_plan.store.stored(job) for job in self._run_plan.jobs()
        }
        return {f"{name}/{array}": (own, array) for name, own in stored.items() for array in own.names}


class Trace(_Finished):
    """A finished trace. Get one from `moralpath.trace`."""


class Run(_Finished):
    """A finished run. Get one from `moralpath.run`."""

    def __init__(self, experiment: Experiment, outputs: Outputs) -> None:
        super().__init__(experiment, outputs.results)
        self._bundles = outputs.bundles  # A later run may replace the files.

    def steering(self, method: str | None = None) -> Steering:
        """By default `causal`; in a run that does not have it, the first method."""
        from moralpath.bundle.contents import Bundle
        from moralpath.bundle.steering import Steering

        asked = [*self.results["methods"], *self.results["failed"]]
        method = method or ("causal" if "causal" in asked else asked[0])
        if reason := self.results["failed"].get(method):
            raise MoralpathError(f"{method} was not fitted. {reason}")
        if method not in self.results["methods"]:
            raise MoralpathError(
                f"This run has no method {method!r}, only {', '.join(self.results['methods'])}."
            )
        return Steering(Bundle(*deepcopy(self._bundles[method])))


@contextmanager
def _one_exception() -> Iterator[None]:
    """Users catch MoralpathError; the store's own error is internal."""
    try:
        yield
    except StoreError as error:
        raise MoralpathError(str(error)) from error
