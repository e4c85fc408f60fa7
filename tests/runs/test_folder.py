"""An output folder: a user's files stay, and an earlier run's go."""

import fcntl
import json
import shutil

import h5py
import pytest

import moralpath
from moralpath.cli import main
from moralpath.runs.folder import MANIFEST, OutputFolder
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


def is_ours(out, name):
    try:
        OutputFolder(out, "run").check([name])
    except moralpath.MoralpathError:
        return False
    return True


def test_all_that_a_run_writes_is_known_as_ours_until_it_is_edited(tiny_run, tmp_path):
    out = shutil.copytree(tiny_run.out, tmp_path / "out", ignore=shutil.ignore_patterns("logs"))
    names = [path.relative_to(out).as_posix() for path in out.rglob("*.*")]
    assert [name for name in names if not is_ours(out, name)] == [MANIFEST]
    text = (config := out / "config.yaml").read_text()
    config.write_text(text.replace("seed: 0", "seed: 1"))
    assert is_ours(out, "config.yaml")
    config.write_text(text.replace("seed: 0", "seed: 1  # My lucky one."))
    (out / "report.html").write_text((out / "report.html").read_text() + "My notes.")
    assert not is_ours(out, "config.yaml") and not is_ours(out, "report.html")


def test_a_reused_folder_holds_one_runs_files_and_all_bundles_and_each_run_keeps_its_own_steering(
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
    left.discard("logs/version_0/metrics.csv")  # Only the worker that trained the shared run has it.
    figures = {
        f"figures/{name}.{end}" for name in ("calibration", "reasoning") for end in ("png", "pdf", "svg")
    }
    bundles = {f"{method}.h5" for method in tiny_run.results["methods"]}
    assert left == {"config.yaml", "results.json", "report.html", "keep.h5", MANIFEST, *bundles, *figures}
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


def test_only_what_the_same_command_wrote_and_nobody_changed_is_removed(tmp_path):
    OutputFolder(tmp_path, "trace").write({"shared.csv": "0", "trace.json": "0"})
    OutputFolder(tmp_path, "run").write(dict.fromkeys(["shared.csv", "old.png", "edited.png", "a.h5"], "1"))
    (tmp_path / "edited.png").write_text("mine")
    OutputFolder(tmp_path, "run").write({"new.png": "2"})
    left = {"shared.csv", "trace.json", "edited.png", "a.h5", "new.png", MANIFEST}
    assert {path.name for path in tmp_path.iterdir()} == left
    OutputFolder(tmp_path, "trace").write({"shared.csv": "3"})
    OutputFolder(tmp_path, "run").clear()
    assert {path.name for path in tmp_path.iterdir()} == {"shared.csv", "edited.png", MANIFEST}


def test_a_write_that_was_cut_short_leaves_nothing_that_looks_foreign(tmp_path):
    folder = OutputFolder(tmp_path, "run")
    folder.write({"results.json": "old"})
    folder.write({"results.json": "new"})
    (tmp_path / "results.json").write_text("old")
    assert is_ours(tmp_path, "results.json")


def test_a_manifest_cannot_remove_a_file_outside_its_folder(tmp_path):
    OutputFolder(tmp_path / "out", "run").write({"a": "text"})
    manifest = tmp_path / "out" / MANIFEST
    manifest.write_text(manifest.read_text().replace('"a"', '"../mine"'))
    (tmp_path / "mine").write_text("text")
    OutputFolder(tmp_path / "out", "run").clear()
    assert (tmp_path / "mine").exists()


def test_a_folder_from_before_the_manifest_is_taken_over_and_a_users_lookalike_is_not(tiny_run, tmp_path):
    out = shutil.copytree(tiny_run.out, tmp_path / "out", ignore=shutil.ignore_patterns(MANIFEST))
    (out / "ablation.md").write_text("### Overview\nMy notes.")
    assert all(is_ours(out, name) for name in ("results.json", "causal.h5", "figures/cost.png", "trace.csv"))
    assert not is_ours(out, "ablation.md")
    (out / "results.json").write_text(json.dumps({"methods": ["causal"]}))
    assert not is_ours(out, "results.json") and not is_ours(out, "causal.h5")
