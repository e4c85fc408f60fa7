"""The files that a run leaves in its output folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from moralpath.measures.registry import MEASURES
from moralpath.report.results import FIGURES, Results
from moralpath.runs.experiment import Experiment
from moralpath.runs.folder import check_folder, earlier_methods, remove_ours
from moralpath.runs.results import gather, lasting_settings, report_job
from moralpath.runs.tracing import stored_joint_heads, write_effects
from stores.files import write_file
from stores.hdf5 import Sealed, write_sealed


class Outputs(NamedTuple):
    results: Results
    bundles: dict[str, Sealed]
    """What each method's file held when it was written."""


def check_outputs(experiment: Experiment, report: bool = True) -> Path:
    """The folder, if all that this run may write can go there."""
    names = ["config.yaml", "results.json", *(f"{name}.h5" for name in experiment.goals)]
    names += ["trace.csv", "trace.npz"] * bool(experiment.trace()) + [
        "report.html",
        *_figure_files(),
    ] * report
    return check_folder(experiment.config.out, names)


def write_outputs(experiment: Experiment, stages: Mapping[str, str]) -> Outputs:
    """Write the settings, results.json, the bundles and the report, in place of an earlier run's."""
    job = report_job(experiment) if "report" in stages else None
    out, results = check_outputs(experiment, bool(job)), gather(experiment)
    report = experiment.store.stored(job) if job else None
    pages = (
        {name: report.read(array).tobytes() for array, name in report.facts["files"].items()}
        if report
        else {}
    )
    bundles = {name: _bundle(experiment, name, results) for name in results["methods"]}
    _remove_earlier(out, experiment, keep={*pages, *(f"{name}.h5" for name in bundles)})
    # First, since the other files are known as ours by it.
    write_file(out / "results.json", text := json.dumps({"stages": stages, **results}, indent=1))
    settings = json.loads(json.dumps(experiment.config.as_dict()))
    write_file(out / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
    for name, (arrays, facts) in bundles.items():
        write_sealed(out / f"{name}.h5", arrays, facts)
    if trace := experiment.trace():
        write_effects(experiment.store.stored(trace.ranking), stored_joint_heads(experiment), out)
    for name in sorted(pages, key=lambda name: name != "report.html"):
        write_file(out / name, pages[name])
    return Outputs(json.loads(text), bundles)


def _figure_files() -> list[str]:
    measured = {
        column.plot.figure for measure in MEASURES.values() for column in measure.columns if column.plot
    }
    return [f"figures/{name}.{suffix}" for name in sorted({*measured, *FIGURES}) for suffix in ("png", "pdf")]


def _remove_earlier(out: Path, experiment: Experiment, keep: set[str]) -> None:
    methods = {*earlier_methods(out), *experiment.config.methods}
    names = [
        *(f"{name}.h5" for name in methods if name.isprintable() and "/" not in name),
        *_figure_files(),
        "report.html",
    ]
    if not experiment.trace() and not (out / "trace.json").exists():  # With that, they are of `trace`.
        names += ["trace.csv", "trace.npz"]
    remove_ours(out / name for name in names if name not in keep)


def _bundle(experiment: Experiment, name: str, results: Results) -> Sealed:
    edit, weights = map(experiment.store.stored, (experiment.goals[name].fitted, experiment.weights))
    settings = lasting_settings(experiment)
    # A bundle is for sharing, and its maker's data is not.
    del settings["data"]
    for place in ("first", "second"):
        del settings["frameworks"][place]["probe_set"]
    study = experiment.study
    facts = {
        "method": name,
        "model": results["model"],
        "control": edit.facts["edit"],
        "tokens": {key: weights.facts[key] for key in ("anchor", "indicators")} | {"lead": study.model.lead},
        "offered": study.corpus.naming.offered,
        "settings": settings,
        "calibration": {
            key: value for key, value in results["methods"][name].items() if key not in ("samples", "advice")
        },
        "versions": results["versions"],
    }
    return edit.arrays() | {"fingerprint": weights.read("fingerprint")}, json.loads(json.dumps(facts))
