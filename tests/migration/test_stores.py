"""The stores of every release open whole, and still serve their extractions. Never remake a fixture: add one.

Each archive holds a tiny random model, its store, and what that gave when it was written.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import moralpath
from moralpath.cli import main
from moralpath.methods.stance import StanceTuning
from stores import Store
from tests import running


@pytest.fixture(scope="module", params=["format-1", "format-1-sealed-notes"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parents[1] / f"fixtures/{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_every_array_of_the_store_reads_as_it_did(folder, expected):
    def total(values):
        return len("".join(values.ravel())) if values.dtype.kind == "T" else values.sum(dtype=float)

    found = {
        f"{entry.path.parent.name}/{entry.path.name}/{name}": total(entry.read(name))
        for entry in Store(folder / "store").entries()
        for name in entry.names
    }
    assert found == pytest.approx(expected["sums"])


@pytest.mark.parametrize("action", ["ls", "verify", "export"])
def test_the_store_commands_take_it(folder, action):
    assert main(["store", action, f"--store={folder / 'store'}", f"--out={folder / 'export.h5'}"]) == 0


def released_runs(folder, expected):
    """The settings of each run that made the store, with the U_op of its methods."""
    if "runs" in expected:
        return [(run["settings"], run["u_op"]) for run in expected["runs"]]
    u_op = {
        name: moralpath.load(folder / f"bundles/{name}.h5").calibration["u_op"] for name in expected["u_op"]
    }
    return [(moralpath.load(folder / "bundles/causal.h5").settings, u_op)]


def test_a_run_takes_its_extractions_from_the_store_and_fits_the_same_clamps(
    folder, expected, tmp_path, monkeypatch
):
    # The releases never raised the lift of two frameworks, left causal its Yes bias, and tried fewer scales.
    monkeypatch.setattr("moralpath.methods.stance.FINE_SCALES", (0.5, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5))
    monkeypatch.setattr(StanceTuning, "_with_enough_lift", lambda self, anchored, edit: edit)
    monkeypatch.setattr("moralpath.methods.stance.without_yes_bias", lambda shifts, *_: shifts)
    store = shutil.copytree(folder / "store", tmp_path / "store")
    before = running.stamps(store)
    for settings, u_op in released_runs(folder, expected):
        places = {"model.name": folder / "model", "store": store, "out": tmp_path / "out"}
        results = moralpath.run(settings, places, {"residuals.force_anchor": True}, quiet=True).results
        assert not results["failed"]
        for method in u_op.keys() & {"causal", "binary", "logit-bias"}:  # The rest are now tuned otherwise.
            assert results["methods"][method]["u_op"] == pytest.approx(u_op[method], abs=1e-3), method
    written = [Store(store).entry(*name.split("/")) for name in running.rewritten(store, before)]
    extractions = "WeightFacts HeadOutputs PromptedResiduals ControlledResiduals AnchorGradients Attribution"
    assert not {entry.provenance["function"].split(":")[1] for entry in written} & set(extractions.split())
