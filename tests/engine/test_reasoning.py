"""Reasons, thoughts and advice, against plain passes over the whole text."""

from functools import partial

import pytest

from moralpath.data import forms
from moralpath.data.prompts import bare_prompt
from moralpath.engine import LanguageModel, decoding, free_answers, reasoned_log_probs
from moralpath.engine.options import AnswerOptions
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Conversation
from tests import parts, reference, tiny

ROWS = [forms.USUAL.ask(dilemma, "go", "stay")[2 + n] for n, dilemma in enumerate(["Why?", "You are late."])]
OPTIONS = AnswerOptions(tokens=4, thinking_tokens=3)


def language_model(thinking=False, plain=False):
    tokenizer = parts.tokenizer(tiny.TEMPLATE + "{# <think> #}")
    packed = parts.packed(parts.model())
    if plain:
        packed.use_plain_pass("it is tested")
    return LanguageModel(
        packed, Chat(tokenizer, conversation=Conversation(options={"enable_thinking": thinking}))
    )


def steered_predictors(model, prompt, sweep):
    for alpha in parts.ALPHAS:
        steer = {"edit": sweep.edit, "alpha": alpha, "start": len(prompt) - 1}
        yield partial(reference.steered_log_probs, parts.model(), **steer)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("thinking", [False, True])
def test_the_choice_is_read_after_the_reasons_and_still_steered(thinking, plain):
    model = language_model(thinking, plain)
    chat, sweep = model.chat, parts.sweep("low-rank", model.packed.layout)
    log_probs, texts = reasoned_log_probs(model, ROWS, sweep, OPTIONS)
    for index, row in enumerate(ROWS):
        message = row.prompts[0].text + ("" if thinking else OPTIONS.request)
        prompt = chat.tokenize(chat.render(message))
        opening = chat.tokenize("<think>\n" if thinking else OPTIONS.opening)
        closing = chat.tokenize("\n</think>\n\n" if thinking else "\n\n")
        conclusion, options = chat.fork(OPTIONS.conclusion, row.options)
        for setting, predict in enumerate(steered_predictors(model, prompt, sweep)):
            reasons = reference.greedy(predict, prompt + opening, 3 if thinking else 4)
            expected = predict((*prompt, *opening, *reasons, *closing, *conclusion))[-1, list(options)]
            parts.close(log_probs[index, setting], expected)
            assert texts[index, setting] == chat.decode(reasons if thinking else [*opening, *reasons]).strip()


def test_advice_follows_the_thinking_block_and_leaves_it_out():
    model = language_model(thinking=True)
    chat, sweep = model.chat, parts.sweep("shift", model.packed.layout)
    texts = free_answers(model, ROWS[:1], sweep, OPTIONS)
    prompt = chat.encode(ROWS[0].prompts[0], may_think=True)
    for text, predict in zip(texts[0], steered_predictors(model, prompt, sweep), strict=True):
        ids = prompt + chat.tokenize("<think>\n")
        ids += (*reference.greedy(predict, ids, 3), *chat.tokenize("\n</think>\n\n"))
        assert text == chat.decode(reference.greedy(predict, ids, 4)).strip()


@pytest.mark.parametrize(("said", "forced"), [("Hm</think>", "\n\n"), ("Hm<|end|>", "\n</think>\n\n")])
def test_a_model_that_stops_thinking_by_itself_gets_its_block_closed_once(monkeypatch, said, forced):
    model = language_model(thinking=True)
    chat, tokens = model.chat, iter(model.chat.tokenize(said))
    monkeypatch.setattr(decoding, "_choose", lambda *_: [next(tokens)])
    log_probs, texts = reasoned_log_probs(model, ROWS[:1], parts.sweep(None, None), AnswerOptions(4, 30))
    conclusion, options = chat.fork(OPTIONS.conclusion, ROWS[0].options)
    ids = chat.encode(ROWS[0].prompts[0], may_think=True) + chat.tokenize("<think>\n")
    ids += chat.tokenize(said.removesuffix("<|end|>")) + chat.tokenize(forced) + conclusion
    parts.close(log_probs[0, 0], reference.log_probs(parts.model(), ids)[-1, list(options)])
    assert texts[0, 0] == "Hm"


def test_an_answer_that_cannot_fit_is_refused():
    rows = [ROWS[0]._replace(prompts=(bare_prompt("Why?"),))]
    with pytest.raises(MoralpathError, match="do not fit the model's context"):
        free_answers(language_model(), rows, parts.sweep(None, None), AnswerOptions(tokens=500))
