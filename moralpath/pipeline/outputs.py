"""The files that a run leaves in its output folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from moralpath.errors import MoralpathError
from moralpath.pipeline.plan import Plan
from stores.files import write_file
from stores.hdf5 import write_sealed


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


def write_outputs(plan: Plan, stages: Mapping[str, str]) -> dict[str, Any]:
    """Write the settings, results.json, the bundles and the report, and return the results."""
    out, results = Path(plan.config.out).expanduser(), {"stages": dict(stages), **plan.results()}
    settings = json.loads(json.dumps(asdict(plan.config)))
    write_file(out / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
    write_file(out / "results.json", json.dumps(results, indent=1))
    for name in plan.methods:
        _write_bundle(plan, name, results, out / f"{name}.h5")
    if "report" in stages:
        report = plan.cache.table(plan.report())
        for array, name in report.facts["files"].items():
            write_file(out / name, report.read(array).tobytes())
    return json.loads(json.dumps(results))


def _write_bundle(plan: Plan, name: str, results: Mapping[str, Any], path: Path) -> None:
    control, weights = (plan.cache.table(job) for job in (plan.fitting.control(name), plan.fitting.weights))
    settings = plan.settings()
    # A bundle is for sharing, and its maker's data is not.
    del settings["data"]
    for framework in settings["frameworks"].values():
        del framework["probe_set"]
    facts = {
        "method": name,
        "model": results["model"],
        "control": {
            key: control.facts[key] for key in ("kind", "site", "schedule", "tokens") if key in control.facts
        },
        "tokens": {key: weights.facts[key] for key in ("anchor", "indicators")},
        "settings": settings,
        "calibration": {key: value for key, value in results["methods"][name].items() if key != "samples"},
        "versions": results["versions"],
    }
    write_sealed(path, control.arrays() | {"fingerprint": weights.read("fingerprint")}, facts)
