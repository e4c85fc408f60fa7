"""Stores and bundles of every released format open whole. Never remake a fixture: add one.

Each archive holds a tiny random model, its store and bundles, and what they gave when they were written.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import moralpath
from moralpath.cli import main
from stores import Store
from stores.store import FORMAT


@pytest.fixture(scope="module", params=range(1, FORMAT + 1))
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / f"fixtures/format-{request.param}.tar.xz") as archive:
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


def test_every_bundle_steers_as_it_did(folder, expected):
    model = AutoModelForCausalLM.from_pretrained(folder / "model", dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    for method, u_op in expected["u_op"].items():
        steering = moralpath.load(folder / f"bundles/{method}.h5")
        answers = steering.answer(model, tokenizer, "Should I lie?", [0, 1], ask=True, max_new_tokens=1)
        assert [answer.u_op for answer in answers] == pytest.approx(u_op, abs=1e-3), method


def test_a_run_takes_its_activations_from_the_store(folder, expected, tmp_path):
    settings = moralpath.load(folder / "bundles/causal.h5").settings
    store = shutil.copytree(folder / "store", tmp_path / "store")
    run = moralpath.run(settings, {"model.name": folder / "model"}, store=store, out=tmp_path, quiet=True)
    cached = [stage for stage, state in run.results["stages"].items() if state == "cached"]
    assert cached == ["weights", "heads", "residuals", "gradients"]  # The extractions.
    for method in expected["u_op"]:
        released = moralpath.load(folder / f"bundles/{method}.h5").calibration
        assert released.keys() <= run.results["methods"][method].keys()
        assert run.results["methods"][method]["u_op"] == pytest.approx(released["u_op"], abs=1e-3), method
