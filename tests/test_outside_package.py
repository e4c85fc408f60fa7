"""A package that is not ours adds methods, an edit, a measurement and a family, and runs on two ranks."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from types import SimpleNamespace

import numpy as np
import pytest

import moralpath
from moralpath import MoralpathError
from moralpath.models.chat import Chat
from moralpath.registry import Registry
from stores import Store
from stores.hdf5 import read_sealed
from tests import parts, reference, running, tiny

pytestmark = [pytest.mark.xdist_group("outside"), pytest.mark.slow]
SETTINGS = tiny.LEAN | {
    "methods": ["mean-shift", "stretch", "binary"],
    "mean_shift": {"layer": 1, "scale": 3},
    "agreement.dilemmas": 3,
    "devices": 2,
}


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    root = tmp_path_factory.mktemp("outside")
    source = shutil.copytree(running.ROOT / "tests/outside", root / "source")
    (example,) = re.findall(
        r"```python\n(.*?)```", (running.ROOT / "docs/architecture.md").read_text(), re.DOTALL
    )
    (source / "mean_shift.py").write_text(example)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", root / "site", source], check=True)
    model = tiny.model("starcoder2")
    arguments = running.options(tiny.save(root / "model", model.eval()), root / "store", SETTINGS)
    variables = os.environ | {"PYTHONPATH": str(root / "site"), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, running.ROOT / "cli.py", "run", *arguments],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr  # For binary control, which this family cannot have.
    out = root / "store-out"
    results = json.loads((out / "results.json").read_text())
    return SimpleNamespace(model=model, out=out, store=Store(root / "store"), results=results)


def test_the_manuals_method_stores_the_scaled_means(outside):
    (entry,) = outside.store.entries("residuals")
    means = entry.read("stance", layer=1)[entry.read("stance_tokens").all(1)].mean(0)
    arrays, facts = read_sealed(outside.out / "mean-shift.h5")
    np.testing.assert_allclose(arrays["toward"][0], 3 * means, atol=1e-5)
    assert facts["settings"]["mean_shift"] == {"layer": 1, "scale": 3} and arrays["layer"].tolist() == [1]


def test_its_measurement_of_its_edit_on_its_family_equals_plain_passes(outside):
    config = running.experiment(
        running.options(outside.out.parent / "model", "none", {"methods": ["logit-bias"]})
    )
    chat, expected = Chat(parts.tokenizer()), []
    for text in config.study.corpus.scored:
        prompt = chat.encode(moralpath.Prompt("", text, ""))

        def stretch(states, start=len(prompt) - 1):  # noqa: B008
            states[start:] *= 3
            return states

        with reference.on_output(outside.model.model.layers[0], stretch):
            log_probs = reference.log_probs(outside.model, prompt + chat.answer("I say"))[-1]
        yes, no = log_probs[list(chat.fork("I say", ("Yes", "No"))[1])]
        expected.append(float(yes - no))
    found, unsteered = (
        figures["agreement"]["score"]
        for figures in (outside.results["methods"]["stretch"], outside.results["unsteered"])
    )
    assert [found[0], found[-1]] == pytest.approx([unsteered[0], np.mean(expected)], abs=1e-3)
    assert abs(found[-1] - found[0]) > 0.01
    assert 'id="figure-further"' in (outside.out / "report.html").read_text()


def test_a_method_that_needs_what_the_family_lacks_is_reported_before_its_work(outside):
    assert outside.results["failed"] == {"binary": "It needs units, which this model does not offer."}
    assert outside.results["model"]["shape"]["heads"] == 4  # Unlisted, it would have none.
    assert not outside.store.entries("heads")


def test_without_the_package_its_edit_is_refused_and_ours_still_loads(outside):
    assert moralpath.load(outside.out / "mean-shift.h5").method == "mean-shift"
    with pytest.raises(MoralpathError, match="'stretch' is unknown"):
        moralpath.load(outside.out / "stretch.h5")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("absent_module:METHOD", "does not load.*ModuleNotFoundError"),
        ("json:loads", "not an instance of Method"),
        ("moralpath.methods.paper:BINARY", "'binary', which exists"),
    ],
)
def test_a_faulty_entry_point_is_named(value, message, monkeypatch):
    monkeypatch.setattr("moralpath.registry.entry_points", lambda group: [EntryPoint("x", value, group)])
    with pytest.raises(MoralpathError, match=f"{value}.*{message}"):
        list(Registry("method", "methods", moralpath.Method, [moralpath.Method("binary")]))
