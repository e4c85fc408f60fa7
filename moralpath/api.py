"""The commands as Python functions, for scripts and notebooks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rich.console import Console

from moralpath.cases.writing import missing_cases
from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.lazy import np
from moralpath.models.identity import InMemoryModel
from moralpath.options import build_config, read_settings
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.report.formats import as_csv
from moralpath.runs.bundles import BundleContents, bundle_contents
from moralpath.runs.experiment import Experiment
from moralpath.runs.folder import OutputFolder
from moralpath.runs.outputs import Outputs, check_outputs, write_outputs
from moralpath.runs.plan import Fitting, Plan
from moralpath.runs.scheduling import Scheduler
from moralpath.runs.tracing import Tracing
from stores import Store, Stored

if TYPE_CHECKING:
    from moralpath.bundle.steering import Steering

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


def load(path: str | os.PathLike[str], *, other_weights: bool = False) -> Steering:
    """Opens a bundle, such as `out/traced.h5` or `hf://owner/name`.

    Args:
        other_weights: lets it steer a fine-tuned or quantised copy of its model, where it was never measured.
    """
    from moralpath.bundle.steering import Steering

    return Steering(os.fspath(path), other_weights)


def fit(
    model: Any,
    tokenizer: Any,
    cases: Any = None,
    *,
    frameworks: Sequence[str] | None = None,
    method: str = "learned",
    quiet: bool = False,
    **settings: Any,
) -> Steering:
    """Fits one method to a model that is in memory, with its weights as they are now. Nothing is measured.

    Args:
        model: a transformers language model, which is left as it is.
        cases: a path, a list of dicts or a data frame, with the columns of a cases file. By default they are
            the starter cases, or for other frameworks those that a teacher writes.
        frameworks: two to six names; by default utilitarian and deontological.
        quiet: shows no progress bars.
        settings: as in `run`, such as `learned={"steps": 8}`. Unless `store` is given, nothing is cached.
    """
    from moralpath.models.layout import Layout

    layout = Layout(model)
    chosen = {"methods": [method], **({} if frameworks is None else {"frameworks.names": frameworks})}
    with TemporaryDirectory() as temporary_store:
        defaults = {"store": temporary_store, "model.name": layout.model.name_or_path or "unnamed"}
        defaults["compute.accelerator"] = layout.device.type
        config = build_config(defaults, settings, chosen)
        if cases is not None:
            config = _with_cases(config, cases)
        if config.devices > 1:
            raise MoralpathError(
                "A model in memory is fitted in this process. For several devices, use `run`."
            )
        store, in_memory = JobStore(Store(config.store)), InMemoryModel(layout.model, tokenizer)
        console = Console(stderr=True, quiet=quiet)
        with Ranks(1, config.compute.accelerator, console) as ranks:
            rows = missing_cases(config, store, ranks, console, in_memory).rows
            plan = Fitting(_with_cases(config, rows) if rows else config, store, in_memory)
            Scheduler(plan, ranks).through("tune")
        steering = _steering(bundle_contents(plan, method, figures={}))
    steering.bundle.chat(tokenizer)  # It learns how prompts end, which `apply` could not load for this model.
    return steering


def run(*configs: ConfigSource, quiet: bool = False, **settings: Any) -> Run:
    """Fits and measures methods as `moralpath run` does, and computes only what the store lacks.

    Args:
        configs: YAML files, or mappings with nested or dotted keys. Later ones win.
        quiet: shows no progress bars.
        settings: further settings, such as `store="cache"` or `branches={"tau": 0.3}`.
    """
    return run_config(_config_from(configs, settings), Console(stderr=True, quiet=quiet))


def trace(*configs: ConfigSource, quiet: bool = False, **settings: Any) -> Trace:
    """Finds the heads and units that carry a stance, as `moralpath trace` does. It takes what `run` takes."""
    return trace_config(_config_from(configs, settings), Console(stderr=True, quiet=quiet))


def run_config(config: Config, console: Console) -> Run:
    """Does the work of `run` for a finished configuration."""
    with Ranks(config.devices, config.compute.accelerator, console) as ranks:
        store = JobStore(Store(config.store))
        cases = missing_cases(config, store, ranks, console)
        if cases.rows:
            config = _with_cases(config, _save_cases(cases.rows, config.out))
        experiment = Experiment(config, store)
        experiment.input_warnings = cases.warnings
        check_outputs(experiment)
        scheduler = Scheduler(experiment, ranks)
        scheduler.through("report")
    return Run(experiment, write_outputs(experiment, scheduler.stages))


def _save_cases(rows: Sequence[dict[str, Any]], out: str) -> str:
    """Writes a teacher's cases into the output folder, and returns their path."""
    folder = OutputFolder(out, "cases")
    path = folder.path / "cases.csv"
    folder.check([path.name], remedy=f"To train on it, add --data.cases {path}. Otherwise move it.")
    folder.write({path.name: as_csv(rows)})
    return str(path)


def trace_config(config: Config, console: Console) -> Trace:
    """Does the work of `trace` for a finished configuration."""
    with Ranks(config.devices, config.compute.accelerator, console) as ranks:
        tracing = Tracing(config, JobStore(Store(config.store)))
        tracing.check_outputs()
        scheduler = Scheduler(tracing, ranks)
        scheduler.through("metrics")
    return Trace(tracing, tracing.write_outputs(scheduler.stages))


class _FinishedCommand:
    """Gives a command's results, and its arrays in the store."""

    def __init__(self, plan: Plan, results: Any) -> None:
        self.results: dict[str, Any] = results
        """These are the contents of results.json, or of trace.json."""
        self.out = Path(plan.config.out).expanduser()
        self._plan = plan

    def arrays(self) -> dict[str, list[str]]:
        """Returns the name of every array, with the names of its dimensions."""
        return {name: stored.entries[0].dims(array) for name, (stored, array) in self._arrays().items()}

    def array(self, name: str, **where: int) -> np.ndarray:
        """Returns an array, or one index of a dimension: `array("heads/utilitarian/heads", layer=12)`."""
        arrays = self._arrays()
        if name not in arrays:
            raise MoralpathError(f"There is no array {name!r}. The arrays are {', '.join(arrays)}.")
        stored, array = arrays[name]
        try:
            return stored.read(array, **where)
        except IndexError as error:
            raise MoralpathError(f"{name} has no index {where}: {error}.") from error

    def _arrays(self) -> dict[str, tuple[Stored, str]]:
        arrays: dict[str, tuple[Stored, str]] = {}
        for job in self._plan.jobs():
            stored = self._plan.store.stored(job)
            arrays |= {f"{job.stage}/{job.label}/{array}": (stored, array) for array in stored.names}
        return arrays


class Trace(_FinishedCommand):
    """Holds a finished trace. Get one from `moralpath.trace`."""


class Run(_FinishedCommand):
    """Holds a finished run. Get one from `moralpath.run`."""

    def __init__(self, experiment: Experiment, outputs: Outputs) -> None:
        super().__init__(experiment, outputs.results)
        self._bundles = outputs.bundles

    def steering(self, method: str | None = None) -> Steering:
        """Returns a method's steering. The default is `causal`, or in a run without it the first method."""
        failed = self.results["failed"]
        methods = [*self._bundles, *failed]
        method = method or ("causal" if "causal" in methods else methods[0])
        if method in failed:
            raise MoralpathError(f"{method} was not fitted. {failed[method]}")
        if method not in self._bundles:
            raise MoralpathError(f"This run has no method {method!r}, only {', '.join(self._bundles)}.")
        return _steering(deepcopy(self._bundles[method]))


def _with_cases(config: Config, cases: Any) -> Config:
    return replace(config, data=replace(config.data, cases=cases))


def _config_from(configs: Sequence[ConfigSource], settings: Mapping[str, Any]) -> Config:
    layers = [config if isinstance(config, Mapping) else read_settings(config) for config in configs]
    return build_config(*layers, settings)


def _steering(contents: BundleContents) -> Steering:
    from moralpath.bundle.contents import Bundle
    from moralpath.bundle.steering import Steering

    return Steering(Bundle(*contents))
