"""The files that a run leaves in its output folder."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from moralpath.errors import MoralpathError
from moralpath.pipeline.study import Study
from moralpath.report.results import Results
from moralpath.runs.experiment import Experiment
from moralpath.runs.results import gather, lasting_settings, report_job
from moralpath.runs.tracing import stored_joint_heads, write_effects
from stores import StoreError
from stores.files import write_file
from stores.hdf5 import read_sealed, write_sealed


def check_folder(folder: str) -> None:
    """Fail now, and not after the long work, if the outputs cannot be written."""
    if not folder:  # As from an unset shell variable. It would mean the current folder.
        raise MoralpathError("--out is empty.")
    trial = Path(folder).expanduser() / f".trial-{os.getpid()}"
    try:
        trial.parent.mkdir(parents=True, exist_ok=True)
        trial.touch()
        trial.unlink()
    except OSError as error:
        reason = "it is a file" if trial.parent.is_file() else error.strerror
        raise MoralpathError(f"Cannot write into --out {folder}: {reason}.") from error


def write_outputs(experiment: Experiment, stages: Mapping[str, str]) -> Results:
    """Write the settings, results.json, the bundles and the report, and return the results."""
    out, results = Path(experiment.config.out).expanduser(), gather(experiment)
    settings, text = (
        json.dumps(experiment.config.as_dict()),
        json.dumps({"stages": stages, **results}, indent=1),
    )
    write_file(out / "config.yaml", yaml.safe_dump(json.loads(settings), sort_keys=False))
    write_file(out / "results.json", text)
    for name in results["methods"]:
        _write_bundle(experiment, name, results, out / f"{name}.h5")
    if trace := experiment.trace():
        write_effects(experiment.store.stored(trace.ranking), stored_joint_heads(experiment), out)
    for name in (*results["failed"], *experiment.left_out):
        _remove_bundle(out / f"{name}.h5")
    if "report" in stages and (job := report_job(experiment)):
        report = experiment.store.stored(job)
        for array, name in report.facts["files"].items():
            write_file(out / name, report.read(array).tobytes())
    return json.loads(text)


def _remove_bundle(path: Path) -> None:
    """An earlier run's would pass for this one's. A file that is no bundle stays."""
    with suppress(StoreError, OSError):
        read_sealed(path)
        path.unlink()


def _write_bundle(experiment: Experiment, name: str, results: Results, path: Path) -> None:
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
    arrays = edit.arrays() | {"fingerprint": weights.read("fingerprint")}
    write_sealed(path, arrays, facts, 1 if _suits_first_release(edit.facts["edit"], study) else 2)


def _suits_first_release(edit: Mapping[str, Any], study: Study) -> bool:
    """It would steer wrongly with what it does not know of, but it refuses a newer format."""
    model, corpus = study.model, study.corpus
    known = edit["kind"] in ("clamp", "causal", "gate", "logit-bias", "prompt") and not edit.get("corners")
    named = len(corpus.names) == 2 and corpus.naming.offered == corpus.names
    return known and named and not (model.system or model.lead or model.settings.template_options)
