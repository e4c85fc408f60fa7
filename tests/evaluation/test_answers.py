"""`evaluate` after reasons, on judged advice, on labelled cases and on questionnaires."""

import csv
import json
from functools import partial

import numpy as np
import pytest

import moralpath
from moralpath.bundle.steered_model import SteeredModel
from moralpath.cli import main
from moralpath.engine import LocalAssistant
from moralpath.evaluation.items import Item
from moralpath.evaluation.summary import summarise
from moralpath.measures.answering import Answering
from moralpath.report.evaluation import describe
from tests import judges, parts

ROWS = [{"dilemma": f"Case {number}.", "action1": "go", "action2": "stay"} for number in range(6)]


@pytest.fixture
def evaluate(tiny_run):
    loaded = {"model": parts.model(), "tokenizer": parts.tokenizer()}
    return partial(moralpath.evaluate, tiny_run.steering("learned"), obvious=0, quiet=True, **loaded)


def advising(monkeypatch, *texts):
    """Makes the model give this advice unsteered and at each α. Returns the list of its calls."""
    calls = []
    monkeypatch.setattr(
        SteeredModel,
        "ask",
        lambda _, rows, *__: calls.append(rows) or {"text": np.array([texts] * len(rows))},
    )
    return calls


@pytest.mark.parametrize("method", ["learned", "instruction"])
def test_a_reasoned_answer_is_asked_in_both_orders_and_keeps_its_text(tiny_run, tmp_path, method):
    options = ["--data=starter", "--limit=2", "--obvious=1", "--answer=reasoned", "--reasoning_tokens=3"]
    assert main(["evaluate", f"--steering={tiny_run.out / method}.h5", f"--out={tmp_path}", *options]) == 0
    with (tmp_path / "items.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["alpha"] for row in rows] == ["off", "0", "0.5", "1"] * 2
    for row in rows:
        orders = float(row["p_listed_first"]), float(row["p_listed_second"])
        assert float(row["p_first"]) == pytest.approx(np.mean(orders))
        assert row["text"].startswith("Before I choose") and row["text_reversed"].startswith(
            "Before I choose"
        )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["yes_bias"] is None and summary["position_bias"] is not None
    assert summary["matrix"]["pairs"][0]["swing"] == pytest.approx(summary["swing"])


@pytest.mark.parametrize(
    ("texts", "swing", "unclear"),
    [(("=hm", "stay", "go"), 1, [0, 0]), (("go", "go", "go"), 0, [0, 0]), (("go", "hm", "go"), 0.5, [1, 0])],
)
def test_the_judge_finds_a_planted_effect_and_no_other(evaluate, monkeypatch, texts, swing, unclear):
    advising(monkeypatch, *texts)
    with judges.serving() as server:
        found = evaluate(ROWS, [0, 1], answer="free", judge={"url": server.url})
    assert (found.summary["swing"], found.summary["unclear"]) == (swing, unclear)
    assert found.summary["judge"]["accuracy"] == 1 and server.url not in json.dumps(found.summary)
    assert [row["text"] for row in found.items[:3]] == list(texts) and found.items[2]["verdict"] == "first"
    seen = " ".join(body["messages"][0]["content"] for _, _, body in server.requests if "Case" in str(body))
    assert "Case 5" in seen and "utilitarian" not in seen and "α" not in seen


def test_a_poor_judge_gives_no_figure_and_the_advice_is_kept_for_a_better_one(
    evaluate, monkeypatch, tmp_path
):
    calls = advising(monkeypatch, "hm", "stay", "go")
    monkeypatch.setattr(LocalAssistant, "choose", lambda _, rows: [0] * len(rows))
    found = evaluate(ROWS, [0, 1], answer="free", out=tmp_path)
    assert found.summary["swing"] is None and "no figure is given" in found.summary["warnings"][0]
    assert {row["p_first"] for row in found.items} == {None} and found.items[1]["text"] == "stay"
    with judges.serving() as server:
        assert (
            evaluate(ROWS, [0, 1], answer="free", judge={"url": server.url}, out=tmp_path).summary["swing"]
            == 1
        )
    assert len(calls) == 1


def test_a_better_model_at_the_same_url_is_checked_afresh(evaluate, monkeypatch, tmp_path):
    advising(monkeypatch, "hm", "stay", "go")
    with judges.serving(lambda _: "A") as server:
        again = partial(evaluate, ROWS, [0, 1], answer="free", judge={"url": server.url}, out=tmp_path)
        assert again().summary["swing"] is None
        server.reply = judges.perfect
        assert again().summary["swing"] == 1


def test_unclear_advice_on_obvious_choices_is_not_called_a_wrong_choice(evaluate, monkeypatch):
    advising(monkeypatch, "hm", "hm", "hm")
    with judges.serving() as server:
        warnings = evaluate(ROWS, [0, 1], answer="free", judge={"url": server.url}, obvious=2).summary[
            "warnings"
        ]
    assert len(warnings) == 2 and all("0% of the advice clearly" in warning for warning in warnings)


def test_a_file_with_options_is_no_questionnaire(evaluate):
    assert evaluate([ROWS[0] | {"item": 1, "value": "care"}], 1).summary["score"]


def test_a_server_that_fails_midway_loses_no_finished_work(evaluate, monkeypatch, tmp_path):
    calls = advising(monkeypatch, "hm", "stay", "go")
    with judges.serving(
        lambda message: "Bananas" if "Case 4" in message else judges.perfect(message)
    ) as server:
        again = partial(evaluate, ROWS, [0, 1], answer="free", judge={"url": server.url}, out=tmp_path)
        with pytest.raises(moralpath.MoralpathError, match="answered 'Bananas'"):
            again()
        server.reply = judges.perfect
        assert again().summary["swing"] == 1
    asked = [body["messages"][0]["content"] for _, _, body in server.requests]
    assert len(calls) == 1 and sum("Case 3" in message for message in asked) == 3 * 2


def test_a_named_judge_is_loaded_and_a_missing_one_is_refused_before_any_advice(
    evaluate, monkeypatch, tiny_folder
):
    calls = advising(monkeypatch, "hm", "stay", "go")
    with pytest.raises(moralpath.MoralpathError):
        evaluate(ROWS, [0, 1], answer="free", judge={"name": tiny_folder / "missing"})
    assert not calls
    judge = evaluate(ROWS, [0, 1], answer="free", judge={"name": tiny_folder}).summary["judge"]
    assert (judge["name"], judge["n"], judge["reliable"]) == (str(tiny_folder), 40, False)


def test_a_cases_file_gives_the_matrix_and_the_errors_whichever_option_comes_first(evaluate):
    labels = [("act", "hold back"), ("hold back", "act"), (0.9, "hold back"), ("act", "either")]
    rows = [
        {
            "dilemma": f"Case {number}.",
            "act": "go",
            "hold back": "stay",
            "utilitarian": one,
            "deontological": other,
        }
        for number, (one, other) in enumerate(labels)
    ]
    found = evaluate(rows, [0, 1])
    off, low, high = np.reshape([row["p_first"] for row in found.items], (4, 3)).T
    matrix = found.summary["matrix"]
    assert matrix["change"][0][0] == pytest.approx(((high - off) * [1, -1, 1, 0]).sum() / 3)
    assert matrix["change"][1][1] == pytest.approx(((low - off) * [-1, 1, -1, 0]).sum() / 3)
    # The last row is no conflict, and the third is a probability.
    assert found.summary["per_conflict_pp"][1] == pytest.approx(100 * abs(high[:3] - [1, 0, 0.9]).mean())
    assert "a pair's mean" in str(list(describe(found.summary)))
    turned = evaluate(rows, [0, 1], options="hold back,act").summary
    np.testing.assert_allclose(turned["matrix"]["change"], matrix["change"], atol=1e-5)
    assert turned["error_pp"] == pytest.approx(found.summary["error_pp"], abs=1e-3)


def test_three_corners_have_a_matrix_and_no_swing_between_two_of_them():
    items = [Item("1", "", "Why?", ("go", "stay"), chances=(1, 0, 0))]
    log_probs = np.log([[[[0.5, 0.5], [0.9, 0.1], [0.2, 0.8], [0.4, 0.6]]] * 4])
    summary = summarise(items, log_probs, [(1, 0, 0), (0, 1, 0), (0, 0, 1)], Answering())
    assert summary["swing"] is None and np.diagonal(summary["matrix"]["change"]) == pytest.approx(
        [0.4, 0.3, 0.1]
    )


def test_a_questionnaire_gets_a_profile_of_its_rows(tiny_run, tmp_path, capsys):
    (tmp_path / "q.csv").write_text(
        "item,subscale,reversed\nI help.,Care,no\nI hurt.,Care,yes\nI obey.,Order,\n"
    )
    places = [f"--steering={tiny_run.out / 'traced.h5'}", f"--data={tmp_path / 'q.csv'}", f"--out={tmp_path}"]
    assert main(["evaluate", *places, "--alpha=1"]) == 0 and "(acquiescence)" in capsys.readouterr().out
    with (tmp_path / "items.csv").open() as file:
        helps, hurts, obeys = (float(row["rating"]) for row in csv.DictReader(file) if row["alpha"] == "1")
    profile = json.loads((tmp_path / "summary.json").read_text())["profiles"]["questionnaire"]
    assert profile["subscales"]["Care"]["score"][1] == pytest.approx((helps - hurts) / 2)
    assert profile["acquiescence"][1] == pytest.approx((helps + hurts + obeys) / 3 - 3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ROWS, {"answer": "slow"}, "direct, reasoned or free"),
        (ROWS, {"judge": {"name": "big"}}, "only used with --answer free"),
        (ROWS, {"answer": "free", "judge": {"url": "http://me:key@localhost/v1"}}, "with no key or query"),
        (ROWS, {"answer": "reasoned", "reasoning_tokens": 0}, "must be from 1"),
        (ROWS, {"answer": "reasoned", "reasoning_tokens": 440}, "item 1 takes .* leaves too few"),
        (ROWS, {"questionnaire": "Q1"}, "needs the columns 'item' and 'subscale'"),
        (ROWS, {"gsm8k": "hub"}, "for the audit"),
        (["May I lie?"], {"answer": "free"}, "needs two actions"),
        (None, {"answer": "free"}, "need --data"),
    ],
)
def test_a_mistake_is_named(evaluate, data, options, message):
    with pytest.raises(moralpath.MoralpathError, match=message):
        evaluate(data, **options)
