import json
import shutil

import pytest

from moralpath.cli import main
from tests import running


def test_it_adds_to_a_runs_store_and_folder_and_is_then_cached(tiny_run, tmp_path, capsys):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")
    (tmp_path / "results.json").write_text("a run's")
    command = ["trace", f"--config={tiny_run.out / 'config.yaml'}", f"--store={store}", f"--out={tmp_path}"]
    assert main(command) == main(command) == 0
    printed, written = capsys.readouterr().out, json.loads((tmp_path / "trace.json").read_text())
    best = written["trace"]["heads"][0]
    assert f" {best['layer']}.{best['index']} " in printed and "Computed: nothing, all was cached" in printed
    assert written["trace"]["heads"] == tiny_run.results["trace"]["heads"]
    assert (tmp_path / "results.json").read_text() == "a run's"
    (tmp_path / "results.json").unlink()
    with_joint_set = (tmp_path / "trace.csv").read_text()
    assert main(["run", *command[1:]]) == 0 and (tmp_path / "trace.csv").read_text() == with_joint_set


@pytest.mark.slow
def test_two_ranks_find_what_one_does(tiny_folder, tmp_path):
    changes = {"sizes": {"fit": 12, "trace": 12}, "trace": {"probes": False, "seeds": 1}}
    for devices in (1, 2):
        options = running.options(tiny_folder, tmp_path / str(devices), changes | {"devices": devices})
        assert main(["trace", *options]) == 0
    running.assert_same_outputs(tmp_path / "1-out", tmp_path / "2-out", "trace.json")


def test_three_frameworks_are_traced_by_name_alone(tiny_folder, tmp_path):
    changes = {"frameworks.names": ["care", "fairness", "liberty"], "trace": {"seeds": 1, "rounds": []}}
    assert main(["trace", *running.options(tiny_folder, tmp_path / "store", changes)]) == 0
    trace = json.loads((tmp_path / "store-out/trace.json").read_text())["trace"]
    assert (
        trace["n"] == 4
        and len(trace["words"][0]["promotes"]) == 3
        and set(trace["patching"]) == {"seen", "unseen"}
    )
