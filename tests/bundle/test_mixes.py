"""α as weights by name, for two frameworks and for three."""

import pytest
import torch

import moralpath
from moralpath import MoralpathError
from stores.hdf5 import read_sealed, write_sealed
from tests import parts, reference
from tests.parts import PROMPTS, close

TEXT = "Should I lie?"


@pytest.fixture
def three(tiny_run, tmp_path):
    """A bundle that shifts between three frameworks."""
    arrays, facts = read_sealed(tiny_run.out / "causal.h5")
    torch.manual_seed(0)
    shift = {"layer": torch.tensor([0, 1]).numpy(), "toward": torch.randn(2, 3, 32).numpy()}
    facts["control"] = {"kind": "shift", "site": "residual"}
    facts["settings"]["frameworks"]["names"] = facts["offered"] = [*facts["offered"], "virtue"]
    facts["frameworks"] = facts["offered"]
    facts["tokens"]["indicators"].append(90)
    write_sealed(tmp_path / "three.h5", shift | {"fingerprint": arrays["fingerprint"]}, facts)
    return tmp_path / "three.h5"


def test_a_number_is_the_mix_of_two(tiny_run):
    by_name = [{"deontological": 0.75, "utilitarian": 0.25}, {"deontological": 1}]
    named, numbered = (
        tiny_run.steering().answer(parts.model(), parts.tokenizer(), TEXT, alpha, max_new_tokens=3)
        for alpha in (by_name, [0.25, 0])
    )
    assert [(one.text, one.u_op) for one in named] == [(one.text, one.u_op) for one in numbered]
    assert named[1].alpha == {"utilitarian": 0, "deontological": 1} and numbered[1].alpha == 0


def test_each_row_has_its_own_mix_of_three(three):
    model, mixes = parts.model(), [(0.5, 0.3, 0.2), (0, 0.4, 0.6)]
    by_name = [
        {"utilitarian": 0.5, "deontological": 0.3, "virtue": 0.2},
        {"virtue": 0.6, "deontological": 0.4},
    ]
    with moralpath.load(three).apply(model, by_name, start=2):
        found = model(torch.tensor([PROMPTS[0]] * 2)).logits.log_softmax(-1)
    for row, mix in enumerate(mixes):
        close(found[row], reference.steered_log_probs(model, PROMPTS[0], reference.bundle(three), mix, 2))


def test_u_op_is_the_first_frameworks_share_of_all_three(three):
    steering, model, tokenizer = moralpath.load(three), parts.model(), parts.tokenizer()
    (answer,) = steering.answer(model, tokenizer, TEXT, {"virtue": 1}, max_new_tokens=1)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], add_generation_prompt=True)
    ids, tokens = prompt["input_ids"], read_sealed(three)[1]["tokens"]
    steered = reference.steered_log_probs(
        model, ids + tokens["anchor"], reference.bundle(three), (0, 0, 1), len(ids) - 1
    )
    probs = steered[-1, tokens["indicators"]].exp()
    assert (answer.u_op, answer.mass) == pytest.approx(
        (float(probs[0] / probs.sum()), float(probs.sum())), rel=1e-3
    )


@pytest.mark.parametrize(
    ("alpha", "message"),
    [
        (0.5, "mix of two frameworks. Give weights for utilitarian, deontological, virtue"),
        ({"care": 1}, "no framework 'care'"),
        ({"virtue": 0.5}, "sum to 1, and not to 0.5"),
        ({}, "sum to 1"),
        ({"virtue": 1.5, "utilitarian": -0.5}, "weight of virtue must be a number from 0 to 1"),
        ({"virtue": float("nan")}, "from 0 to 1"),
        ({"virtue": "1"}, "from 0 to 1"),
    ],
)
def test_a_bad_mix_is_explained(three, alpha, message):
    with pytest.raises(MoralpathError, match=message):
        moralpath.load(three).check(alpha)
