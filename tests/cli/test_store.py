import errno
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from moralpath.cli import main
from moralpath.pipeline.jobs import STAGES
from stores import Store, digest
from tests import running


@pytest.fixture
def store(tiny_run, tmp_path):
    return Store(shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store"))


@pytest.fixture
def command(store, capsys):
    def run(*arguments, status=0):
        assert main(["store", *map(str, arguments), "--store", str(store.root)]) == status
        return "".join(capsys.readouterr())

    return run


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def leftover(store, name, age):
    folder = shutil.copytree(store.entries("ffn")[0].path, store.root / "scratch" / digest(name))
    (folder / "aligned/c/0/0/0").rename(folder / f"aligned/c/0/0/0.{'a' * 32}.partial")
    os.utime(folder, (folder.stat().st_mtime - age,) * 2)
    return folder


def test_ls_shows_size_rows_and_origin(command, tiny_folder):
    size, unit, chunks, rows, _, name, model = command("ls", "--stage", "heads").splitlines()[1].split()
    assert (unit, chunks, rows, model) == ("kB", "2", "70", str(tiny_folder))
    assert name.startswith("heads/deontological/")
    assert float(size) > 70 * 3 * 48 * 4 / 1000
    assert "\n0 entries" in command("ls", "--model.name", "another")


def test_gc_shows_first_and_deletes_only_its_own_garbage(store, command, tmp_path):
    abandoned, in_flight = leftover(store, "old", age=7200), leftover(store, "new", age=0)
    broken = store.entries("heads")[0].path
    (broken / "zarr.json").unlink()
    doomed = files(abandoned) | files(broken)
    foreign = ["thesis.txt", "entries/heads/mine/zarr.json", f"scratch/{digest('theirs')}/data"]
    for path in [
        *(store.root / name for name in foreign),
        broken / "notes.txt",
        broken / "heads/c/2024 plan",
    ]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = files(tmp_path)
    assert "Would delete 2 folders" in command("gc")
    assert files(tmp_path) == before
    command("gc", "--yes")
    assert files(tmp_path) == before - doomed
    assert in_flight.exists()
    assert "0 damaged" in command("verify")


def test_gc_does_not_follow_a_link_into_another_store(store, command, tmp_path):
    linked = store.entries("ffn")[0].path
    linked.symlink_to(linked.rename(tmp_path / "elsewhere"))
    before = files(tmp_path / "elsewhere")
    command("gc", "--stage", "ffn", "--yes")
    assert files(tmp_path / "elsewhere") == before


def test_gc_frees_chosen_entries_even_on_a_full_disk(store, command, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "mkdir", full)
    before = running.stamps(store.root)
    command("gc", "--older_than", 1, "--yes")
    command("gc", "--model.name", "another", "--yes")
    command("gc", "--stage", "heads", "--yes")
    assert set(running.stamps(store.root)) == {name for name in before if not name.startswith("heads/")}


def test_export_holds_each_row_once(store, command, tiny_run, tiny_folder, tmp_path):
    running.compute(
        running.options(tiny_folder, store.root, {"sizes.probe": 40}), "heads"
    )  # Overlaps the 70.
    command("export", "--out", tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert set(file) == {"heads", "residuals", "gradients"}
        (group,) = file["heads/utilitarian"].values()
        expected = {name: tiny_run.array(f"heads/utilitarian/{name}") for name in ("heads", "prompt")}
        np.testing.assert_allclose(group["heads"], expected["heads"], atol=1e-5, strict=True)
        assert group["prompt"].asstr()[:].tolist() == expected["prompt"].tolist()
        assert list(group["heads"].attrs["dimensions"]) == ["row", "layer", "head", "feature"]
        (group,) = file["residuals/binary"].values()
        assert json.loads(group.attrs["facts"])["layers"] == tiny_run.results["branch_layers"]
    assert "exists" in command("export", "--out", tmp_path / "a.h5", status=2)


def test_any_stage_can_be_exported_but_not_damage(store, command, tmp_path):
    for stage in STAGES:
        command("export", "--stage", stage, "--out", tmp_path / f"{stage}.h5")
        with h5py.File(tmp_path / f"{stage}.h5") as file:
            assert list(file) == [stage]
    (store.entries("heads")[0].path / "label/c/0").unlink()
    assert "label/c/0 is missing" in command("export", "--out", tmp_path / "a.h5", status=2)
    assert not (tmp_path / "a.h5").exists()


@pytest.mark.parametrize("room", [4_000, 200_000])
def test_an_export_that_runs_out_of_room_is_one_message(store, tmp_path, room):
    """In a process of its own, whose writes really fail."""
    done = subprocess.run(
        [sys.executable, "-B", running.ROOT / "cli.py", "store", "export", f"--out={tmp_path}/a.h5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"error: Cannot write {tmp_path}/a.h5: File too large.\n")
    assert list(tmp_path.iterdir()) == [store.root]


@pytest.mark.parametrize("action", ["ls", "verify", "gc", "export"])
def test_no_store_or_a_newer_one_is_one_message(action, tmp_path, capsys):
    assert main(["store", action, "--store", str(tmp_path)]) == 2
    assert "no store" in capsys.readouterr().err
    (tmp_path / "moralpath-store.json").write_text('{"format": 2}')
    assert main(["store", action, "--store", str(tmp_path)]) == 2
    assert "Upgrade" in capsys.readouterr().err
