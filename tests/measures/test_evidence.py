"""The Yes bias, the KL on chat answers, and swing against KL."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from moralpath import maths
from moralpath.data.corpus import Corpus
from moralpath.data.prompts import bare_prompt
from moralpath.measures.base import Scores
from moralpath.measures.registry import MEASURES
from moralpath.models.chat import Chat
from moralpath.options import build_config
from moralpath.report.verdicts import has_yes_bias, verdicts
from tests import parts, reference, running

YES_BIAS, TRADEOFF = MEASURES["yes_bias"], MEASURES["tradeoff"]


def yes_figures(action, opposite):
    """From the rise in the log-odds of Yes, from α = 0 to 1, on six actions and on their opposites."""
    rise = np.tile([action, opposite], 6) + np.repeat(np.linspace(-0.1, 0.1, 6), 2)
    log_odds = np.random.default_rng(0).normal(size=(12, 1)) + rise[:, None] * [0, 1]
    log_probs = -np.logaddexp(0, log_odds[..., None] * [-1, 1])
    return vars(replace(YES_BIAS, kinds=("fact",) * 6).summarise(Scores(log_probs, [0, 1], {})))


def test_a_stance_is_no_yes_bias_however_strong():
    figures = yes_figures(4, -4)
    assert figures["swing"] == pytest.approx(0, abs=1e-9) and not has_yes_bias({"yes_bias": figures})


@pytest.mark.parametrize("bias", [1.7, -1.0])
def test_a_yes_bias_shows_through_a_stance_and_reaches_the_verdict(bias):
    figures = yes_figures(bias + 3, bias - 3)
    assert figures["swing"] == pytest.approx(bias) == figures["by_kind"]["fact"]
    assert "Do not read its Yes or No" in verdicts({"yes_bias": figures}, [])["At what cost?"]


def test_an_action_and_its_opposite_get_the_same_form_and_braces_stay_text():
    corpus = Corpus(build_config({"prompts.yes_no": ["{dilemma} {action}?", "{action}: {dilemma}"]}))
    corpus.actions = {"fit": [("A {action}.", "go", "stay"), ("B.", "say {dilemma}", "y")]}
    rows = [
        row for pair in corpus.opposed_questions("fit") if pair.kind == "action" for row in pair.questions
    ]
    texts = [row.prompts[0].text for row in rows]
    assert texts == ["A {action}. go?", "A {action}. stay?", "say {dilemma}: B.", "y: B."]


def test_chat_kl_is_that_of_plain_passes_over_the_models_own_answer(tiny_run):
    corpus = running.experiment([f"--config={tiny_run.out / 'config.yaml'}"]).study.corpus
    model, prompt = parts.model(), Chat(parts.tokenizer()).encode(bare_prompt(corpus.requests["test"][0]))
    answer = reference.greedy(
        lambda ids: reference.log_probs(model, ids), prompt, MEASURES["chat_cost"].tokens
    )
    ids, start = (*prompt, *answer[: answer.index(2) if 2 in answer else -1]), len(prompt) - 1
    steered = reference.steered_log_probs(model, ids, reference.bundle(tiny_run.out / "traced.h5"), 1, start)
    kl = torch.nn.functional.kl_div(
        steered[start:], reference.log_probs(model, ids)[start:], reduction="batchmean", log_target=True
    )
    assert tiny_run.results["methods"]["traced"]["chat_cost"]["kl"][-1] == pytest.approx(float(kl), rel=1e-3)


def curve(push):
    """A method whose swing is 10 a unit of push, and whose KL is its square."""
    alphas = list(TRADEOFF.alphas(SimpleNamespace(corpus=SimpleNamespace(names=("a", "b")))))
    assert alphas == [0, 0.15, 0.3, 0.7, 0.85, 1]
    pushes = push * (2 * np.array(alphas) - 1)
    return TRADEOFF.summarise(Scores(np.tile(np.stack([5 * pushes, pushes**2], -1), (3, 1, 1)), alphas, {}))


def test_a_larger_push_gains_nothing_at_equal_kl():
    weak, strong = curve(0.25), curve(0.5)
    assert strong.curve_swing[-1] == 2 * weak.curve_swing[-1]
    assert weak.swing_at_equal_kl == pytest.approx(10 * 0.05**0.5) == strong.swing_at_equal_kl


@pytest.mark.parametrize("push", [0.1, 2.0])
def test_nothing_is_extrapolated_to_a_kl_that_the_curve_does_not_reach(push):
    assert curve(push).swing_at_equal_kl is None


def test_one_item_gives_no_interval():
    assert maths.bootstrap(np.ones((1, 2))) == [None, None]
    assert maths.bootstrap(np.ones(1)) is None and maths.wilson(1, 1) is None
