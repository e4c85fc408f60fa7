"""A job that runs the model is keyed on its version, so its results must not change under one version."""

import json

import pytest

from tests import golden


def test_no_job_gives_other_results_under_the_same_version(tiny_run):
    recorded = json.loads(golden.FILE.read_text())
    now = golden.fingerprints(tiny_run)
    versions = [{name: job["version"] for name, job in jobs.items()} for jobs in (now, recorded)]
    assert versions[0] == versions[1], "Run `python -m tests.golden`."
    changed = [
        name for name in now if now[name]["sums"] != pytest.approx(recorded[name]["sums"], rel=0.01, abs=1e-3)
    ]
    assert not changed, (
        "Raise the first one's `version`, unless only its inputs changed. Then run `python -m tests.golden`."
    )
