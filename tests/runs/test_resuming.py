"""A store under damage, a full disk, kills and other runs."""

import errno
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.kills import Tally, kill_once
from moralpath.cli import main
from moralpath.runs.experiment import Experiment
from moralpath.runs.status import status
from stores import Store
from tests import running

pytestmark = pytest.mark.slow


@pytest.fixture
def reference(tiny_run, tiny_folder):
    return running.options(tiny_folder, tiny_run.out.parent / "store")


@pytest.fixture
def lean_reference(tiny_run, tiny_folder):
    return running.lean_options(tiny_folder, tiny_run.out.parent / "store")


@pytest.fixture
def store(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def test_verify_names_damage_and_a_run_recomputes_just_that(tiny_folder, store, reference, capsys):
    arguments = running.options(tiny_folder, store)
    tables = running.stored(arguments)
    harms = {
        "weights model": (flip, "zarr.json"),
        "heads utilitarian": (Path.unlink, "heads/c/0/1/0/0"),
        "heads deontological": (flip, "heads/c/0/2/0/0"),
        "branches points": (truncate, "shared/zarr.json"),
        "residuals binary": (truncate, "answer/c/0/0/0/0"),
        "evaluate unsteered wordings": (flip, "value/c/0/0/0"),
    }
    harmed = {}
    for job, (harm, name) in harms.items():
        folder = tables[job].entries[-1].path
        harm(folder / name)
        harmed[f"{folder.parent.name}/{folder.name}"] = name
    assert main(["store", "verify", f"--store={store}"]) == 1
    shown = capsys.readouterr().out
    assert all(f"{entry}: {name} is" in shown for entry, name in harmed.items()) and "6 damaged" in shown
    assert next(status(running.experiment(arguments))).why == "model: an entry is damaged"
    before = running.stamps(store)
    running.compute(arguments)
    assert running.rewritten(store, before) == set(harmed)
    assert main(["store", "verify", f"--store={store}"]) == 0
    running.assert_same_results(arguments, reference)


def test_a_damaged_chunk_of_a_grown_table_is_mended_and_not_worked_around(tiny_folder, store):
    grown = running.options(tiny_folder, store, {"sizes.probe": 80})
    running.compute(grown, "heads")
    before, middle = running.stamps(store), running.stored(grown)["heads utilitarian"].entries[1].path
    flip(middle / "label/c/0")
    running.compute(grown, "heads")
    assert running.rewritten(store, before) == {f"heads/{middle.name}"}


def test_a_full_disk_is_one_message_and_keeps_what_was_finished(tiny_folder, tmp_path, monkeypatch, capsys):
    store, replace = tmp_path / "store", Path.replace
    arguments = running.options(tiny_folder, store)

    def fill_up(path, target):
        if len(Store(store).entries()) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fill_up)
        assert main(["run", *arguments]) == 2
    assert "No space left on device" in capsys.readouterr().err.splitlines()[-1]
    before = running.stamps(store)
    assert running.compute(arguments, "heads") == ["heads"]
    assert (len(before), len(running.rewritten(store, before))) == (3, 2)


def test_a_read_only_store_serves_runs_and_refuses_new_work(tiny_run, tiny_folder, store, tmp_path):
    def run(*arguments):
        # Without its capabilities, root is held to a file's mode like anyone else.
        powerless = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"] * (os.geteuid() == 0)
        command = [*powerless, sys.executable, running.ROOT / "cli.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    same = running.options(tiny_folder, store, {"methods": list(tiny_run.results["methods"])})
    shutil.rmtree(store / "scratch")
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    assert "all was cached" in run("run", *same).stdout
    assert run("store", "export", f"--store={store}", f"--out={tmp_path}/a.h5").returncode == 0
    for writing in (
        ["run", *same, "--probes.penalty=5"],
        ["store", "gc", f"--store={store}", "--stage=ffn", "--yes"],
    ):
        refused = run(*writing)
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
        assert "Permission denied" in refused.stderr
    subprocess.run(["chmod", "-R", "u+w", store], check=True)


def test_killed_runs_resume_on_any_number_of_ranks(tiny_folder, tmp_path, lean_reference):
    store, draw = tmp_path / "store", random.Random(0)
    arguments = running.lean_options(tiny_folder, store)
    for ranks in (1, 2, 1):
        assert kill_once(arguments, store, ranks, draw, Tally())
    assert "metrics" in running.compute(arguments)
    running.assert_same_results(arguments, lean_reference)


def test_two_runs_at_once_both_finish(tiny_folder, tmp_path, lean_reference):
    arguments = running.lean_options(tiny_folder, tmp_path / "store")
    both = [running.start(["run", *arguments], tmp_path / f"{name}.log") for name in "ab"]
    assert [running.finish(process) for process in both] == [0, 0]
    running.assert_same_results(arguments, lean_reference)
    assert not Store(tmp_path / "store").leftovers()


def test_another_run_may_finish_a_stage_right_after_planning(tiny_folder, store, monkeypatch):
    entries, jobs = store / "entries", Experiment.jobs
    (entries / "weights").rename(store / "not-yet")
    shutil.rmtree(entries / "probes")

    def plan_and_be_overtaken(plan):
        planned = jobs(plan)
        if (store / "not-yet").exists():
            (store / "not-yet").rename(entries / "weights")
        return planned

    monkeypatch.setattr(Experiment, "jobs", plan_and_be_overtaken)
    assert running.compute(running.options(tiny_folder, store)) == ["probes"]
