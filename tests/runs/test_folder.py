"""An output folder: a user's files stay, and an earlier run's go."""

import fcntl
import json
import shutil

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure

import moralpath
from moralpath.cli import main
from moralpath.runs.folder import is_ours
from tests import running, tiny


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            ("run", name)
            for name in ("config.yaml", "results.json", "report.html", "causal.h5", "figures/cost.png")
        ),
        ("trace", "trace.csv"),
        ("ablate", "ablation.csv"),
    ],
)
def test_a_file_that_we_did_not_write_stops_the_command_before_its_work(
    command, name, tiny_folder, tmp_path, capsys
):
    (mine := tmp_path / "store-out" / name).parent.mkdir(parents=True)
    mine.write_text("seed: 0")
    (grid := tmp_path / "grid.yaml").write_text("grid: {seed: [0]}")
    first = ["--config", str(grid)] * (command == "ablate")
    assert main([command, *first, *running.options(tiny_folder, tmp_path / "store")]) == 2
    assert f"{mine} would be replaced" in capsys.readouterr().err
    assert mine.read_text() == "seed: 0" and not (tmp_path / "store").exists()


def test_all_that_a_run_writes_is_known_as_ours_until_it_gets_a_comment(tiny_run, tmp_path):
    out = shutil.copytree(tiny_run.out, tmp_path / "out")
    assert [path for path in out.rglob("*.*") if not is_ours(path)] == []
    text = (config := out / "config.yaml").read_text()
    config.write_text(text.replace("seed: 0", "seed: 1"))
    assert is_ours(config)
    config.write_text(text.replace("seed: 0", "seed: 1  # My lucky one."))
    assert not is_ours(config)


def test_a_reused_folder_holds_one_runs_files_and_each_run_keeps_its_own_steering(
    tiny_run, tiny_folder, tmp_path
):
    out, store = (
        shutil.copytree(own, tmp_path / own.name) for own in (tiny_run.out, tiny_run.out.parent / "store")
    )
    shutil.copy(out / "paper.h5", out / "keep.h5")
    places = {"model.name": tiny_folder, "store": store, "out": out}
    first, _ = (
        moralpath.run(
            tiny.SETTINGS, tiny.LEAN, places, {"sizes.test": size}, methods=["logit-bias"], quiet=True
        )
        for size in (3, 2)
    )
    left = {path.relative_to(out).as_posix() for path in out.rglob("*.*")}
    figures = {
        "figures/calibration.png",
        "figures/calibration.pdf",
        "figures/reasoning.png",
        "figures/reasoning.pdf",
    }
    assert left == {"config.yaml", "results.json", "report.html", "logit-bias.h5", "keep.h5", *figures}
    assert (first.steering().calibration["n"], moralpath.load(out / "logit-bias.h5").calibration["n"]) == (
        3,
        2,
    )


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["run", "--store", "s3://bucket/x"], "--store must be a path on this machine"),
        (["run", "--out", "gs://bucket/x"], "--out must be a path on this machine"),
        (["run", "--store", ""], "--store is empty"),
        (["run", "--model.name", ""], "--model.name is empty"),
        (["store", "ls", "--store", ""], "--store is empty"),
        (["store", "gc", "--model.name", "", "--older_than", "0", "--yes"], "--model.name is empty"),
        (["store", "gc", "--older_than", "-1", "--yes"], "0 or more days"),
    ],
)
def test_an_address_or_an_unset_variable_is_no_path(arguments, told, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert told in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_bundle_opens_while_another_program_locks_it(tiny_run, tmp_path):
    path = shutil.copy(tiny_run.out / "causal.h5", tmp_path / "causal.h5")
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(path, "r", locking=True)
        assert moralpath.load(path).method == "causal"


def test_a_users_lookalikes_stay_and_the_first_releases_figures_are_ours(tiny_run, tmp_path):
    out = shutil.copytree(tiny_run.out, tmp_path / "out")
    Figure().savefig(figure := out / "figures/cost.png")
    (out / "ablation.md").write_text("### Overview\nMy notes.")
    np.savez(tmp_path / "trace.npz", heads=[1])
    assert not any(map(is_ours, (figure, out / "ablation.md", tmp_path / "trace.npz")))
    released = {name: own for name, own in tiny_run.results.items() if name != "failed"}
    (out / "results.json").write_text(json.dumps(released, indent=1))
    assert is_ours(figure)
