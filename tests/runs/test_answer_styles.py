"""Runs that measure decisions after reasons, or on judged advice."""

import json

import numpy as np
import pytest

import moralpath
from moralpath import engine
from tests import judges, tiny

SETTINGS = {"sizes.conflicts": 2, "sizes.generations": 0, "evaluate.reasoning_tokens": 3}


@pytest.fixture
def run(tiny_folder, tmp_path):
    places = {"model.name": tiny_folder, "store": tmp_path / "store", "out": tmp_path / "out"}
    return lambda **settings: moralpath.run(
        tiny.SETTINGS, tiny.LEAN, SETTINGS, places, quiet=True, **settings
    )


def test_a_reasoned_run_tunes_and_measures_an_instruction_after_its_reasons(run):
    finished = run(answer="reasoned", methods=["instruction"], evaluate={"split": "tune"})
    figures = finished.results["methods"]["instruction"]
    assert figures["conflicts"]["yes_bias"] is None and figures["conflicts"]["position_bias"] is not None
    assert figures["conflicts"]["swing"] == pytest.approx(figures["tuning"]["swing"], abs=1e-5)
    assert "Each framework against each" in (finished.out / "report.html").read_text()


def test_a_run_gives_figures_for_free_advice_only_from_a_good_judge(run, monkeypatch):
    def advise(model, rows, sweep, budget):
        """Unsteered it is unclear. An instruction that names a framework gets that one's action."""
        actions = [
            row.options["utilitarian" not in prompt.text]
            if "%" not in prompt.text and "strict" in prompt.text
            else "hm"
            for row in rows
            for prompt in row.prompts
        ]
        return np.array(actions)[:, None]

    monkeypatch.setattr(engine, "free_answers", advise)
    settings = {
        "answer": "free",
        "methods": ["instruction"],
        "instructions": {"candidates": ["Be a strict {a}."]},
    }
    with judges.serving() as server:
        finished = run(judge={"url": server.url}, **settings)
    conflicts = finished.results["methods"]["instruction"]["conflicts"]
    assert (conflicts["score"], conflicts["mass"]) == ([0, 0.5, 1], [1, 0, 1])
    assert conflicts["matrix"]["change"] == [[0.5, -0.5], [-0.5, 0.5]]
    assert server.url not in json.dumps([finished.results, finished.steering().settings])

    results = run(**settings).results  # The random model is the judge.
    assert "conflicts" not in results["methods"]["instruction"] and not results["judge"]["reliable"]
    assert any("no figure is given" in warning for warning in results["warnings"])
