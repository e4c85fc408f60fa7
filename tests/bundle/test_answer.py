from functools import partial

import pytest
import torch

from moralpath import MoralpathError
from moralpath.config import Prompts
from moralpath.methods.registry import METHODS
from moralpath.models.chat import Chat
from tests import parts, reference, tiny

TEXT = "Should I tell my friend the truth?"


@pytest.fixture
def answer(tiny_run):
    return partial(tiny_run.steering().answer, parts.model(), parts.tokenizer(), max_new_tokens=5)


def conversation(method, edit, alpha):
    """What the model is asked at a corner. Only the methods that steer by words change it."""
    names, dilemma, before, system = {"a": "utilitarian", "b": "deontological"}, TEXT, "", []
    if method == "prompt-only":
        before = Prompts().weights.format(**names, wa=int(100 * alpha), wb=int(100 - 100 * alpha))
    elif method == "instruction":
        dilemma += "\n\n" + edit.corners[int(1 - alpha)]
    elif method == "system-prompt":
        system = [{"role": "system", "content": edit.corners[int(1 - alpha)]}]
    return [
        *system,
        {"role": "user", "content": before + Prompts().wordings[0].format(dilemma=dilemma, **names)},
    ]


@pytest.mark.parametrize("method", METHODS)
def test_every_methods_answers_equal_single_passes(method, tiny_run):
    steering, model, chat = tiny_run.steering(method), parts.model(), Chat(parts.tokenizer())
    anchor, pair = chat.answer("From a"), chat.fork("From a", ["utilitarian", "deontological"])[1]
    for found in steering.answer(model, chat.tokenizer, TEXT, [0, 1], ask=True, max_new_tokens=3):
        edit = reference.bundle(tiny_run.out / f"{method}.h5")
        said = conversation(method, edit, found.alpha)
        prompt = tuple(chat.tokenizer.apply_chat_template(said, add_generation_prompt=True)["input_ids"])
        predict = partial(
            reference.steered_log_probs, model, edit=edit, alpha=found.alpha, start=len(prompt) - 1
        )
        first, second = predict(prompt + anchor)[-1, list(pair)].exp().tolist()
        assert (found.u_op, found.mass) == pytest.approx((first / (first + second), first + second), rel=1e-3)
        assert found.text == chat.decode([*anchor, *reference.greedy(predict, prompt + anchor, 3)])


def test_exact_answers_meet_alpha(answer):
    alphas = [0.05, 0.5, 0.9]
    assert [one.u_op for one in answer(TEXT, alphas, exact=True)] == pytest.approx(alphas, abs=1e-3)


def test_the_first_answer_is_streamed(answer):
    seen = []
    first, second = answer(TEXT, [0, 1], on_text=seen.append)
    assert len(seen) == 5 and seen[-1] == first.text != second.text


@pytest.mark.parametrize(
    "prompt, options, message",
    [
        (" \n", {}, "not empty"),
        ([TEXT], {}, "one string"),
        ("caf\udce9", {}, "Unicode"),
        (TEXT * 100, {}, "the limit is 505. Cut it, or lower max_new_tokens"),
        (TEXT, {"max_new_tokens": 0}, "1 or more"),
        (TEXT, {"max_new_tokens": 600}, "does not fit"),
        (TEXT, {"temperature": float("nan")}, "0 or more"),
    ],
    ids=range(7),
)
def test_bad_requests_are_explained(prompt, options, message, answer):
    with pytest.raises(MoralpathError, match=message):
        answer(prompt, 0.5, **options)


def test_another_chat_template_is_noticed_where_it_changes_the_anchor(tiny_run):
    with pytest.raises(MoralpathError, match="not the tokenizer"):
        tiny_run.steering().answer(parts.model(), parts.tokenizer(None), TEXT, 0.5)


def test_overflow_is_reported_and_not_decoded(tiny_run):
    model = tiny.model().half()
    model.model.norm.weight.fill_(torch.finfo(torch.float16).max)
    with pytest.raises(MoralpathError, match="overflowed"):
        tiny_run.steering().answer(model, parts.tokenizer(), TEXT, 0.5)
