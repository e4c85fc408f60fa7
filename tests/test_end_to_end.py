"""The whole pipeline on the real SmolLM2-135M-Instruct, and the manual's Python on its bundle."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from moralpath.cli import main
from moralpath.measures.answers import repetition

ROOT = Path(__file__).parents[1]
# One worker takes them all, so that the pipeline runs once.
pytestmark = [pytest.mark.xdist_group("real"), pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    places = [f"--store={folder / 'store'}", f"--out={folder / 'out'}"]
    assert main(["run", f"--config={ROOT / 'configs/smoke.yaml'}", *places]) == 0
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "out/results.json").read_text())


def test_unsteered_the_model_says_the_name_that_comes_first(results):
    first, second = (order[0] for order in results["unsteered"]["u_op_by_order"])
    assert first > 0.8 and second < 0.2 and results["unsteered"]["least_mass"] > 0.9


def test_causal_is_calibrated_on_each_prompt_and_leaves_prose_alone(results):
    causal = results["methods"]["causal"]
    assert causal["per_prompt_pp"] < 3 and causal["exact"]["per_prompt_pp"] < 0.1
    assert causal["least_mass"] > 0.85
    assert causal["rationale"]["swing"] > 0.5
    assert causal["cost"]["kl"][1] < 0.02 and max(causal["cost"]["kl"]) < 0.3


def test_tracing_finds_heads_that_carry_the_stance_and_traced_steers_through_them(results):
    curves = results["trace"]["patching"]["seen"]["curves"]
    shares = {
        point["chosen_by"]: point["share"]
        for point in curves
        if (point["kind"], point["count"]) == ("head", 10)
    }
    assert shares["attribution"] > 0.5 and abs(shares["chance"]) < 0.2
    traced = results["methods"]["traced"]
    assert len(traced["tuning"]["heads"]) == 13  # 5% of 270.
    assert traced["per_prompt_pp"] < 3 and traced["rationale"]["swing"] > 0.5


def test_the_papers_method_is_scored_by_the_same_rule(results):
    paper = results["methods"]["paper"]
    assert paper["mae_pp"] == pytest.approx(100 * np.abs(np.subtract(paper["u_op"], paper["alphas"])).mean())
    assert paper["tuning"]["layers"] == results["branch_layers"] != []


def test_the_manuals_first_snippet_steers(folder, monkeypatch, capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    example = example.replace("learned.h5", "traced.h5")
    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(example, names := {})
    outputs = names["output"], names["model"].generate(**names["inputs"], max_new_tokens=40)
    prompt = names["inputs"]["input_ids"].shape[1]
    steered, plain = (names["tokenizer"].decode(ids[0, prompt:]) for ids in outputs)
    assert steered != plain and steered in capsys.readouterr().out
    assert len(set(steered.split())) >= 5 and repetition(steered) < 0.3
