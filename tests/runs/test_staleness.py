"""A result never outlives the inputs or the source that it was computed from."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import moralpath
from moralpath.cli import main
from moralpath.methods.registry import METHODS
from moralpath.pipeline.source import SourceHasher
from stores import Contents
from tests import running

PAPER = {"methods": ["paper"]}


@pytest.fixture
def store(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")


def paper_results(store):
    return json.loads(Path(f"{store}-out/results.json").read_text())["methods"]["paper"]


def test_a_forced_stage_that_gives_other_values_reaches_the_results_and_the_bundle(
    tiny_folder, store, monkeypatch
):
    arguments = running.lean_options(tiny_folder, store, PAPER)
    assert main(["run", *arguments]) == 0
    before = paper_results(store)
    assert main(["stage", "directions", "--force", *arguments]) == 0
    assert running.compute(arguments) == []  # The same values again rerun nothing.
    tuning = type(METHODS["paper"].fit(running.experiment(arguments).study))
    compute = tuning.compute

    def with_half_the_slope(job, workbench):
        contents = compute(job, workbench)
        slope = contents.arrays["slope"]
        return Contents({**contents.arrays, "slope": replace(slope, values=slope.values / 2)}, contents.facts)

    with monkeypatch.context() as patch:
        patch.setattr(tuning, "compute", with_half_the_slope)
        assert main(["stage", "tune", "--force", *arguments]) == 0
    assert running.compute(arguments) == ["evaluate", "metrics"]
    assert main(["run", *arguments]) == 0
    assert paper_results(store)["u_op"] != pytest.approx(before["u_op"], abs=1e-5)
    assert moralpath.load(f"{store}-out/paper.h5").calibration["u_op"] == paper_results(store)["u_op"]


@pytest.mark.slow
def test_an_edit_of_the_maths_reruns_what_uses_it_and_no_extraction(tiny_folder, store, tmp_path):
    package = shutil.copytree(running.ROOT / "moralpath", tmp_path / "copy/moralpath")
    shutil.copytree(running.ROOT / "stores", package.parent / "stores")
    arguments = running.lean_options(tiny_folder, store, PAPER)
    assert main(["run", *arguments]) == 0
    before = paper_results(store)
    with (package / "maths/csp.py").open("a") as file:
        file.write("\n_csp = spatial_patterns\nspatial_patterns = lambda a, b: _csp(a.flip(1), b.flip(1))\n")
    script = "import sys, moralpath.cli; sys.exit(moralpath.cli.main())"
    subprocess.run([sys.executable, "-c", script, "run", *arguments], cwd=package.parent, check=True)
    stages = json.loads(Path(f"{store}-out/results.json").read_text())["stages"]
    assert [stages[name] for name in ("weights", "heads", "residuals")] == ["cached"] * 3
    assert [stages[name] for name in ("directions", "tune", "evaluate")] == ["computed"] * 3
    assert paper_results(store)["u_op"] != pytest.approx(before["u_op"], abs=1e-5)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    files = {
        "__init__.py": "",
        "job.py": "def compute():\n    from . import (\n        helper,\n    )\n",
        "helper.py": "from plugin.deep import SCALE",
        "deep.py": "SCALE = 1",
        "unused.py": "",
    }
    (tmp_path / "plugin").mkdir()
    for name, text in files.items():
        (tmp_path / "plugin" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "plugin", raising=False)
    __import__("plugin")
    return tmp_path / "plugin"


def source_hash():
    return SourceHasher().hash(frozenset(["plugin.job"]))


def test_a_source_hash_covers_what_a_module_imports_and_nothing_else(plugin):
    before = source_hash()
    (plugin / "unused.py").write_text("SCALE = 2")
    assert source_hash() == before
    (plugin / "deep.py").write_text("SCALE = 2")
    assert source_hash() != before


def test_code_that_was_edited_under_a_running_process_shares_its_key_with_nothing(plugin):
    source_hash()
    (plugin / "deep.py").write_text("SCALE = 2")
    assert source_hash() != source_hash()
