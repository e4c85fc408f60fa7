"""Fingerprints of what each job that runs the model gives on the tiny model.

`python -m tests.golden` records them anew, after a job's version, its settings or its inputs have changed.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import moralpath
from moralpath.methods.registry import METHODS
from tests import running, tiny

FILE = Path(__file__).parent / "fixtures/golden.json"


def fingerprints(run):
    """Returns each job's version, and a few sums of what it stored, by its stage and label."""
    plan = run._plan
    recorded = {}
    for job in plan.jobs():
        if job.model:
            stored = plan.store.stored(job)
            numbers = [leaf for _, leaf in running.leaves(stored.facts) if isinstance(leaf, float)]
            arrays = [values for values in stored.arrays().values() if values.dtype.kind == "f"]
            version = [job.version, job.measure.version] if hasattr(job, "measure") else [job.version]
            sums = [
                total for values in [np.array(numbers), *arrays] if values.size for total in _sums(values)
            ]
            recorded[f"{job.stage} {job.label}"] = {"version": version, "sums": sums}
    return recorded


def _sums(values):
    """Returns the size of the values, and the same under a ramp, which sees a change of their order."""
    sizes = abs(values.astype(float)).ravel()
    return [float(f"{total:.5g}") for total in (sizes.sum(), sizes @ np.linspace(0, 1, len(sizes)))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        places = {
            "model.name": tiny.save(Path(folder, "model")),
            "store": f"{folder}/store",
            "out": f"{folder}/out",
        }
        recorded = fingerprints(moralpath.run(tiny.SETTINGS, places, methods=list(METHODS), quiet=True))
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in recorded.items()]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
