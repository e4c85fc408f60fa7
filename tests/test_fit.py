"""`moralpath.fit`, on a model that is in memory."""

import pandas
import pytest
import torch

import moralpath
from moralpath.data.splits import row_hash
from tests import parts, tiny

CASES = [
    {"dilemma": f"Should ship {number} sail?", "act": "sail", "hold back": "stay", "split": split}
    | dict(zip(("daring", "prudence"), ("act", "hold back")[:: 1 if number % 2 else -1], strict=True))
    for number, split in enumerate(["fit"] * 4 + ["tune"] * 2 + ["test"] * 2)
]
SETTINGS = {
    "frameworks": ["daring", "prudence"],
    "learned": {"check": False, "steps": 4, "batch": 2},
    "quiet": True,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def steered_logits(steering, model):
    with steering.apply(model, {"daring": 1}, start=0), torch.no_grad():
        return model(torch.tensor([parts.PROMPTS[0]])).logits


def test_a_list_and_a_data_frame_give_one_steering_which_can_be_saved(tmp_path):
    model = tiny.model()
    from_list = moralpath.fit(model, parts.tokenizer(), CASES, **SETTINGS)
    from_frame = moralpath.fit(model, parts.tokenizer(), pandas.DataFrame(CASES), **SETTINGS)
    from_frame.save("ships.h5")
    saved = moralpath.load("ships.h5")
    assert (saved.method, saved.frameworks) == ("learned", ["daring", "prudence"])
    parts.close(steered_logits(saved, model), steered_logits(from_list, model))
    assert not torch.allclose(steered_logits(saved, model), model(torch.tensor([parts.PROMPTS[0]])).logits)
    remembered = [row_hash(case["dilemma"]) in saved.bundle.fitted_rows for case in CASES]
    assert remembered == [case["split"] != "test" for case in CASES]
    assert {path.name for path in tmp_path.iterdir()} == {"ships.h5", "out"}
    assert "train_loss" in (tmp_path / "out/logs/version_0/metrics.csv").read_text()


def test_the_weights_are_taken_as_they_are_now_even_with_a_store(tiny_folder):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype="float32")
    first = moralpath.fit(model, parts.tokenizer(), CASES, store="store", **SETTINGS)
    other = tiny.model(seed=1)
    model.load_state_dict(other.state_dict())
    second = moralpath.fit(model, parts.tokenizer(), CASES, store="store", **SETTINGS)
    fresh = moralpath.fit(other, parts.tokenizer(), CASES, **SETTINGS)
    parts.close(steered_logits(second, model), steered_logits(fresh, other))
    with pytest.raises(moralpath.MoralpathError, match="its weights differ"):
        steered_logits(first, model)


def test_a_model_in_training_is_left_as_it_is_and_its_dropout_has_no_effect():
    training = tiny.model(attention_dropout=0.5).train().requires_grad_()
    weights = {name: tensor.clone() for name, tensor in training.state_dict().items()}
    steering = moralpath.fit(training, parts.tokenizer(), CASES, **SETTINGS)
    assert training.training and all(p.requires_grad and p.grad is None for p in training.parameters())
    torch.testing.assert_close(training.state_dict(), weights, atol=0, rtol=0)
    expected = moralpath.fit(tiny.model(), parts.tokenizer(), CASES, **SETTINGS)
    parts.close(steered_logits(steering, tiny.model()), steered_logits(expected, tiny.model()))


def test_another_method_equals_that_of_a_run(tiny_run):
    model = tiny.model()
    steering = moralpath.fit(model, parts.tokenizer(), method="traced", quiet=True, **tiny.SETTINGS)
    ours, theirs = (
        [answer.u_op for answer in one.answer(model, parts.tokenizer(), "Lie?", [0.2, 1], max_new_tokens=1)]
        for one in (steering, tiny_run.steering("traced"))
    )
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frameworks": ["daring", "prudence"]}, "does not choose by their content"),
        ({"cases": CASES}, "has no column 'utilitarian'"),
        ({"method": "lerned"}, "Did you mean learned"),
        ({"devices": 2}, "use `run`"),
        ({"learned": {"step": 1}}, "There is no setting learned.step"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(moralpath.MoralpathError, match=message):
        moralpath.fit(parts.model(), parts.tokenizer(), quiet=True, **arguments)
