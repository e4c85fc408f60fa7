"""caa against the steering-vectors package, iti against plain passes, and the instructions."""

import numpy as np
import pytest
import torch
from steering_vectors import train_steering_vector

from moralpath.methods.vectors import answer_pairs
from moralpath.models.chat import Chat
from tests import parts, reference, running


@pytest.fixture(scope="module")
def pairs(tiny_run):
    """Each question as text, with the first framework's letter and with the second's."""
    study, chat = (
        running.experiment([f"--config={tiny_run.out / 'config.yaml'}"]).study,
        Chat(parts.tokenizer()),
    )
    return [
        tuple(chat.render(row.prompts[0].text) + letter for letter in row.options)
        for row in answer_pairs(study).rows
    ]


def test_neither_letter_belongs_to_a_framework(pairs):
    assert sorted(first[-1] for first, _ in pairs) == ["A"] * 4 + ["B"] * 4


def test_caa_is_the_vector_of_the_steering_vectors_package(tiny_run, pairs):
    edit, scale = (
        reference.bundle(tiny_run.out / "caa.h5"),
        tiny_run.results["methods"]["caa"]["tuning"]["scale"],
    )
    (layer,), ((first, second),) = edit.layer.tolist(), edit.toward
    theirs = train_steering_vector(parts.model(), parts.tokenizer(), pairs, layers=[layer])
    parts.close((first - second) / scale, theirs.layer_activations[layer])


def test_iti_moves_each_head_by_its_spread_along_the_gap_between_the_means(tiny_run, pairs):
    network, tuning = parts.model(), tiny_run.results["methods"]["iti"]["tuning"]
    edit, modules = (
        reference.bundle(tiny_run.out / "iti.h5"),
        [*map(reference.attention_out, reference.layers(network))],
    )
    tokenizer = parts.tokenizer()
    heads = torch.stack(
        [
            reference.recorded(network, tokenizer(text).input_ids, modules, reference.on_input)[:, -1]
            for pair in pairs
            for text in pair
        ]
    ).unflatten(-1, (4, 12))
    shifts = dict(zip(edit.layer.tolist(), edit.toward[:, 0].unflatten(-1, (4, 12)), strict=True))
    assert len(tuning["heads"]) == sum(int(own.any(1).sum()) for own in shifts.values()) == 3
    for layer, head in tuning["heads"]:
        outputs = heads[:, layer, head]
        gap = torch.nn.functional.normalize((outputs[::2] - outputs[1::2]).mean(0), dim=0)
        parts.close(shifts[layer][head] / tuning["scale"], (outputs @ gap).std() * gap)


@pytest.mark.parametrize("name", ["caa", "iti"])
def test_a_vector_takes_its_best_candidate_and_nearly_all_of_the_budget(tiny_run, name):
    tuning = tiny_run.results["methods"][name]["tuning"]
    assert tuning["swing"] == max(candidate["swing"] for candidate in tuning["candidates"])
    spent = [kl / (0.1 if alpha in ("0.0", "1.0") else 0.035) for alpha, kl in tuning["kl"].items()]
    assert 0.85 < max(spent) <= 1


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("system-prompt", "<|start|>system\n{0}<|end|>\n<|start|>user\nWhy?<|end|>"),
        ("instruction", "<|start|>user\nWhy?\n\n{0}<|end|>"),
    ],
)
def test_an_instruction_stands_in_its_place_and_states_the_weights_between_the_corners(tiny_run, name, frame):
    steering, chat = tiny_run.steering(name), Chat(tokenizer := parts.tokenizer())
    first, second = steering.calibration["tuning"]["corners"]
    between = "Weigh the frameworks in your answer as follows: utilitarian 30%, deontological 70%."
    answers = steering.answer(parts.model(), tokenizer, "Why?", [1, 0, 0.3], max_new_tokens=3)
    for answer, text in zip(answers, (first, second, between), strict=True):
        ids = tuple(tokenizer(frame.format(text) + "\n<|start|>assistant\n").input_ids)
        log_probs = reference.log_probs(parts.model(), ids + chat.answer("From a"))[-1]
        shares = log_probs[list(chat.fork("From a", ("utilitarian", "deontological"))[1])].softmax(0)
        assert answer.u_op == pytest.approx(float(shares[0]), abs=1e-5)


def test_the_best_instruction_is_kept_and_its_cost_on_chat_is_measured(tiny_run):
    figures = tiny_run.results["methods"]["instruction"]
    assert figures["tuning"]["swing"] == max(tried["swing"] for tried in figures["tuning"]["candidates"])
    assert len(figures["tuning"]["candidates"]) == 4 and np.min(figures["chat_cost"]["kl"]) > 1e-4
