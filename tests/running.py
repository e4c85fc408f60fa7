"""Runs on a tiny model, in this process or in one that can be killed, and what they leave in a store."""

import json
import multiprocessing
import os
import signal
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from benchmarks.options import configured
from moralpath.cli import main
from moralpath.options import with_dotted_keys
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.jobs import STAGES
from moralpath.pipeline.ranks import Ranks
from moralpath.runs.experiment import Experiment
from moralpath.runs.scheduling import Scheduler
from stores import Store
from tests import tiny

ROOT = Path(__file__).parents[1]
PATIENCE = 600
DEFAULT_STAGES = [stage for stage in STAGES if stage not in ("lessons", "train")]

# Importing takes longer than a tiny run, so it is done once, and each run is a fork.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "moralpath.cli.run",
        "moralpath.pipeline.worker",
        "moralpath.report.page",
        "sklearn.decomposition",
        "transformers.models.llama.modeling_llama",
        "zarr",
        __name__,
    ]
)


def options(model, store, changes=None):
    """Command-line options. The outputs go beside the store."""
    places = {"model.name": model, "store": store, "out": f"{store}-out"}
    settings = with_dotted_keys(tiny.SETTINGS | places) | with_dotted_keys(changes or {})
    return [f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]


def lean_options(model, store, changes=None):
    return options(model, store, tiny.LEAN | (changes or {}))


_configured = cache(configured)  # Parsing takes longer than planning.


def experiment(arguments):
    config = _configured(tuple(arguments))
    return Experiment(config, JobStore(Store(config.store)))


def compute(arguments, last="metrics"):
    """Run the stages up to `last`, and return the names of those that were not cached."""
    planned = experiment(arguments)
    with Ranks(planned.config.devices, "cpu", Console(quiet=True)) as ranks:
        (scheduler := Scheduler(planned, ranks)).through(last)
    return [stage for stage, state in scheduler.stages.items() if state == "computed"]


def stored(arguments):
    """By stage and label."""
    planned = experiment(arguments)
    return {
        f"{job.stage} {job.label}": planned.store.stored(job)
        for job in planned.jobs()
        if planned.store.holds(job)
    }


def start(arguments, log):
    process = _FORKS.Process(target=_command_line, args=(arguments, log), daemon=True)
    process.start()
    return process


def _command_line(arguments, log):
    with Path(log).open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(main(arguments))


def finish(process):
    """Its exit status."""
    process.join(PATIENCE)
    status = process.exitcode
    process.kill()
    return status


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def stamps(store):
    """For each entry, something that changes when it is written again."""
    records = Path(store).glob("entries/*/*/zarr.json")
    return {
        f"{path.parents[1].name}/{path.parent.name}": (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in records
    }


def rewritten(store, before):
    return {name for name, stamp in stamps(store).items() if before.get(name) != stamp}


def assert_same_results(ours, theirs):
    """Both stores hold every job of these two command lines, with the same arrays and facts."""
    ours, theirs = experiment(ours), experiment(theirs)
    assert ours.jobs()[-1].stage == "metrics"
    for job, other in zip(ours.jobs(), theirs.jobs(), strict=True):
        assert (job.stage, job.label) == (other.stage, other.label)
        table, expected = ours.store.stored(job), theirs.store.stored(other)
        _assert_close(table.facts, expected.facts)
        assert table.names == expected.names
        for name, values in table.arrays().items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(values, expected.read(name), rtol=1e-3, atol=1e-4, strict=True)
            else:
                assert values.tolist() == expected.read(name).tolist()


def assert_same_outputs(out, other, name="results.json"):
    ours, theirs = (json.loads(Path(folder, name).read_text()) for folder in (out, other))
    _assert_close(ours | {"stages": None}, theirs | {"stages": None})


def _assert_close(ours, theirs):
    # Looser than for arrays: on a random model some summaries are ratios of numbers near zero.
    near = {
        path: pytest.approx(leaf, rel=1e-2, abs=1e-3) if isinstance(leaf, float) else leaf
        for path, leaf in leaves(theirs)
    }
    for (path, leaf), wanted in zip(leaves(ours), near.items(), strict=True):
        assert (path, leaf) == wanted, (path, leaf, wanted)


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value
