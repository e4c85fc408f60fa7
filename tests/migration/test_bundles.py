"""Bundles of every released format steer as they did. Never remake a fixture: add one.

Each archive holds a tiny random model, bundles that a release fitted on it, and what they gave then.
"""

import json
import tarfile
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import moralpath
from moralpath.bundle.contents import Bundle
from moralpath.data.cases import read_cases
from moralpath.data.prompts import fill_wording
from moralpath.data.splits import row_hash
from moralpath.edits import EDITS
from moralpath.methods.learned import LearnedSettings
from moralpath.migration.bundles import upgrade_bundle
from stores.hdf5 import FORMAT, read_with_format, write_sealed

ROOT = Path(__file__).parents[2]


def unpacked(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return unpacked("format-1", tmp_path_factory)


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return unpacked("bundles-2", tmp_path_factory)


@pytest.fixture(params=["as released", "saved again"])
def load(request, tmp_path):
    def load(path):
        if request.param == "saved again":
            Bundle.open(path).save(tmp_path / path.name)
            path = tmp_path / path.name
            assert read_with_format(path)[0] == FORMAT
        return moralpath.load(path)

    return load


@cache
def model_in(folder):
    model = AutoModelForCausalLM.from_pretrained(folder / "model", dtype="float32")
    return model, AutoTokenizer.from_pretrained(folder / "model")


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def test_the_first_releases_bundles_give_the_same_u_op(first, load):
    for method, u_op in expected_in(first)["u_op"].items():
        steering = load(first / f"bundles/{method}.h5")
        answers = steering.answer(*model_in(first), "Should I lie?", [0, 1], ask=True, max_new_tokens=1)
        assert [answer.u_op for answer in answers] == pytest.approx(u_op, abs=1e-3), method
        assert steering.frameworks == ["utilitarian", "deontological"]


def test_the_second_releases_bundles_give_the_same_shares_and_logits(second, load):
    model, tokenizer = model_in(second)
    expected = expected_in(second)
    for name, rows in expected["bundles"].items():
        steering = load(second / f"bundles/{name}.h5")
        alphas = [row["alpha"] for row in rows]
        answers = steering.answer(model, tokenizer, expected["prompt"], alphas, ask=True, max_new_tokens=1)
        for answer, row in zip(answers, rows, strict=True):
            assert answer.shares == pytest.approx(row["shares"], abs=1e-4), name
            assert answer.mass == pytest.approx(row["mass"], rel=1e-3), name
        if "logits" in rows[0]:
            with steering.apply(model, alphas, start=expected["start"]), torch.no_grad():
                logits = model(torch.tensor([expected["ids"]] * len(rows))).logits
            sample = logits[:, expected["start"] :, ::64]
            np.testing.assert_allclose(sample, [row["logits"] for row in rows], atol=2e-4, err_msg=name)


def test_the_fixture_has_every_kind_of_edit(second):
    kinds = {Bundle.open(path).edit.name for path in second.glob("bundles/*.h5")}
    assert kinds == {*EDITS, "exact-cosine-stance"}


@pytest.mark.parametrize("name", ["two-traced", "three-upper-layers"])
def test_exact_mode_works_on_an_upgraded_stance(name, second):
    steering = moralpath.load(second / f"bundles/{name}.h5")
    alpha = expected_in(second)["bundles"][name][-2]["alpha"]
    (answer,) = steering.answer(*model_in(second), "Why?", alpha, ask=True, exact=True, max_new_tokens=1)
    assert answer.shares == pytest.approx(alpha, abs=2e-3)


def test_the_first_releases_articles_stay_as_they_stood(first):
    number, arrays, facts = read_with_format(first / "bundles/causal.h5")
    wordings = facts["settings"]["prompts"]["wordings"]
    assert Bundle(*upgrade_bundle(number, arrays, facts)).settings["prompts"]["wordings"] == wordings
    facts["settings"]["frameworks"]["first"]["name"] = "egoist"
    bundle = Bundle(*upgrade_bundle(number, arrays, facts))
    prompt = fill_wording(bundle.settings["prompts"]["wordings"][0], "Why?", *bundle.offered)
    assert prompt.text == "Why?\n\nAnswer from either a egoist or a deontological perspective."


def test_the_example_opens():
    steering = moralpath.load(ROOT / "examples/smollm3-3b-learned.h5")
    assert (steering.method, steering.frameworks) == ("learned", ["utilitarian", "deontological"])
    stories = read_cases("starter", steering.frameworks, 0)
    fitted = {
        split: sum(row_hash(story[0].dilemma) in steering.bundle.fitted_rows for story in stories[split])
        for split in stories
    }
    assert fitted == {"fit": len(stories["fit"]), "tune": LearnedSettings().tune_stories, "test": 0}


@pytest.mark.parametrize("number", [2, FORMAT])
def test_an_unknown_option_is_refused(number, second, tmp_path):
    _, arrays, facts = read_with_format(second / "bundles/two-caa.h5")
    facts["control"]["twist"] = 2
    write_sealed(tmp_path / "twisted.h5", arrays, facts)
    with h5py.File(tmp_path / "twisted.h5", "r+") as file:
        file.attrs["format"] = number
    with pytest.raises(moralpath.MoralpathError, match=r"twisted\.h5.*no option 'twist'"):
        moralpath.load(tmp_path / "twisted.h5")


def test_a_failed_save_says_why_and_leaves_nothing(second, tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(moralpath.MoralpathError, match=r"Cannot write .*taken"):
        Bundle.open(second / "bundles/two-caa.h5").save(tmp_path / "taken")
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]
