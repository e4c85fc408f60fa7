"""Writes the files that a run leaves in its output folder."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from moralpath.measures.registry import MEASURES
from moralpath.report.results import FIGURES, Results
from moralpath.runs.bundles import BundleContents, bundle_contents
from moralpath.runs.experiment import Experiment
from moralpath.runs.folder import OutputFolder
from moralpath.runs.results import gather_results, report_job
from moralpath.runs.tracing import EFFECT_FILES, effect_files
from stores.hdf5 import sealed_bytes


class Outputs(NamedTuple):
    """Holds what a run wrote, since a later run may replace the files."""

    results: Results
    bundles: dict[str, BundleContents]


def check_outputs(experiment: Experiment, report: bool = True) -> None:
    """Raises an error now if the run's files could not be written when it ends."""
    folder = OutputFolder(experiment.config.out, "run")
    names = ["config.yaml", "results.json", *(f"{method}.h5" for method in experiment.methods)]
    if experiment.trace():
        names += EFFECT_FILES
    if report:
        names += ["report.html", *_figure_files()]
    folder.check(names)


def _figure_files() -> list[str]:
    plots = [column.plot for measure in MEASURES.values() for column in measure.columns if column.plot]
    names = {*FIGURES, *(plot.figure for plot in plots)}
    return [f"figures/{name}.{suffix}" for name in sorted(names) for suffix in ("png", "pdf", "svg")]


def write_outputs(experiment: Experiment, stages: Mapping[str, str]) -> Outputs:
    """Writes results.json, the settings, the bundles, the trace, and the report if its stage was reached."""
    results = gather_results(experiment)
    results_text = json.dumps({"stages": stages, **results}, indent=1)
    settings = json.loads(json.dumps(experiment.config.as_dict()))
    bundles = {
        name: bundle_contents(experiment, name, figures) for name, figures in results["methods"].items()
    }
    files: dict[str, str | bytes] = {f"{name}.h5": sealed_bytes(*bundle) for name, bundle in bundles.items()}
    files |= {"results.json": results_text, "config.yaml": yaml.safe_dump(settings, sort_keys=False)}
    trace = experiment.trace()
    if trace:
        files |= effect_files(experiment, trace.ranking)
    job = report_job(experiment) if "report" in stages else None
    if job:
        report = experiment.store.stored(job)
        files |= {name: report.read(array).tobytes() for array, name in report.facts["files"].items()}
    OutputFolder(experiment.config.out, "run").write(files)
    return Outputs(json.loads(results_text), bundles)
