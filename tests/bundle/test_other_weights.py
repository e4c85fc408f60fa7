"""Wrapped, fine-tuned and quantised copies of the model."""

import peft
import pytest
import torch

import moralpath
from moralpath import MoralpathError
from tests import parts, reference, tiny
from tests.parts import PROMPTS, close

IDS = torch.tensor([PROMPTS[0]])


def with_adapter():
    model = tiny.model()
    return peft.get_peft_model(
        model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    ).eval()


def expected(model, run, method):
    return reference.steered_log_probs(model, PROMPTS[0], reference.bundle(run.out / f"{method}.h5"), 1, 2)


@pytest.mark.parametrize("method", ["traced", "learned"])
def test_a_peft_model_is_steered_as_its_merged_copy_is(method, tiny_run):
    wrapped, merged, steering = with_adapter(), with_adapter().merge_and_unload(), tiny_run.steering(method)
    with (
        pytest.warns(UserWarning, match="PEFT adapter"),
        steering.apply(wrapped, 1, start=2),
        torch.no_grad(),
    ):
        close(wrapped(IDS).logits[0].log_softmax(-1), expected(merged, tiny_run, method))
        generated = wrapped.generate(IDS, max_new_tokens=3)
    with pytest.raises(MoralpathError, match=r"weights differ.*other_weights"):
        steering.apply(merged, 1)
    with moralpath.load(tiny_run.out / f"{method}.h5", other_weights=True).apply(merged, 1):
        assert merged.generate(IDS, max_new_tokens=3).equal(generated)


def test_binary_control_refuses_weights_that_it_would_misread(tiny_run):
    steering = moralpath.load(tiny_run.out / "binary.h5", other_weights=True)
    with pytest.raises(MoralpathError, match="plain weights"), steering.apply(with_adapter(), 1):
        pass


def test_a_model_that_was_compiled_and_run_before_is_steered(tiny_run):
    model = tiny.model()
    compiled = torch.compile(model, backend="eager")
    plain = compiled(IDS, use_cache=False).logits
    with tiny_run.steering("traced").apply(compiled, 1, start=2):
        steered = compiled(IDS, use_cache=False).logits
    close(steered[0].log_softmax(-1), expected(model, tiny_run, "traced"))
    assert compiled(IDS, use_cache=False).logits.equal(plain)
    model.forward = torch.compile(model.forward, backend="eager")
    answers = [
        tiny_run.steering().answer(own, parts.tokenizer(), "Why?", 1, max_new_tokens=2)
        for own in (model, parts.model())
    ]
    assert answers[0] == answers[1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_quantised_copy_needs_the_option_and_another_shape_is_always_refused(tiny_run):
    model = torch.ao.quantization.quantize_dynamic(tiny.model(), {torch.nn.Linear})
    with pytest.raises(MoralpathError, match="weights differ"):
        tiny_run.steering().apply(model, 1)
    steering = moralpath.load(tiny_run.out / "causal.h5", other_weights=True)
    with steering.apply(model, 1, start=2):
        found = model(IDS).logits[0].log_softmax(-1)
    torch.testing.assert_close(found, expected(model, tiny_run, "causal"), atol=0.05, rtol=0)
    with pytest.raises(MoralpathError, match="its shape is"):
        steering.apply(parts.model("gpt2"), 1)
