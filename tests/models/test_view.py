"""A model view reads the user's model as it is now, and leaves it ordinary."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch

from moralpath import engine
from moralpath.config import Model
from moralpath.engine.verifying import plain_logits
from moralpath.models.identity import ModelSpec
from moralpath.models.loading import load_model
from moralpath.models.view import model_view
from tests import parts, reference, tiny
from tests.parts import ANCHOR, INDICATORS, PROMPTS, close

# Its FFN and its output layer are large enough for the CPU's faster kernels.
WIDE = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}


def decode(packed):
    """Decodes for long enough that the view makes its reordered copies of the weights."""
    answers = engine.generate(packed, PROMPTS, (), engine.Sweep(), engine.Decoding(24, frozenset()))
    return [answer for (answer,) in answers]


def greedy(model):
    return [reference.greedy(lambda ids: reference.log_probs(model, ids), prompt, 24) for prompt in PROMPTS]


def test_a_loaded_model_is_ordinary_and_its_weights_are_used_as_they_are_now(tmp_path):
    folder = tiny.save(tmp_path, tiny.model(**WIDE))
    model, _ = load_model(ModelSpec(Model(str(folder))), torch.device("cpu"))
    before = decode(parts.packed(model))
    assert type(model.lm_head) is torch.nn.Linear
    assert not any("forward" in vars(module) for module in model.modules())

    other = tiny.model(seed=1, **WIDE)
    model.load_state_dict(other.state_dict())
    assert decode(parts.packed(model)) == greedy(model) == greedy(other) != before

    for changed in (model, other):
        changed.lm_head.weight.data.neg_()
    assert decode(parts.packed(model)) == greedy(other)

    for dtype in (torch.float64, torch.float16):
        assert reference.log_probs(model.to(dtype), PROMPTS[0]).dtype == dtype
        engine.verify_model(parts.packed(model))
        decode(parts.packed(model))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
def test_the_reordered_copies_die_with_the_view_and_wait_for_no_garbage_collector():
    model = tiny.model(**WIDE)
    gc.disable()
    try:
        packed = parts.packed(model)
        engine.verify_model(packed)
        decode(packed)
        copies = [weakref.ref(block.down_proj.reordered) for block in packed.layout.blocks]
        del packed
        assert [copy() for copy in copies] == [None, None]
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*slower plain pass")
@pytest.mark.parametrize("family, dropout", [("gpt2", "resid_pdrop"), ("qwen3_5_text", "attention_dropout")])
def test_a_model_in_training_is_read_without_dropout_and_gets_no_gradient(family, dropout):
    model = tiny.model(family, **{dropout: 0.5})
    frozen = deepcopy(model)
    packed = parts.packed(model.train().requires_grad_())
    engine.verify_model(packed)
    close(plain_logits(packed.plain, PROMPTS[0]).log_softmax(-1), reference.log_probs(frozen, PROMPTS[0]))
    close(
        engine.anchor_gradients(engine.AnchoredPrompts(packed, PROMPTS, ANCHOR, INDICATORS)),
        engine.anchor_gradients(engine.AnchoredPrompts(parts.packed(frozen), PROMPTS, ANCHOR, INDICATORS)),
    )
    embeddings = torch.randn(1, 4, 32, requires_grad=True)
    packed.plain.model(inputs_embeds=embeddings).logits.sum().backward()
    assert embeddings.grad.any()
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_a_view_shares_the_weights_memory_and_nothing_else():
    model = tiny.model()
    view = model_view(model)
    assert view.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    model.requires_grad_().train()
    assert not any(weight.requires_grad for weight in view.parameters())
    assert not any(module.training for module in view.modules())
    view.half()
    assert model.dtype == torch.float32


def test_a_view_keeps_tied_weights_tied():
    view = model_view(tiny.model("gpt2"))
    assert view.lm_head.weight is view.transformer.wte.weight


def test_a_pass_under_autocast_works():
    model = tiny.model(**WIDE)
    with torch.autocast("cpu"):
        close(reference.log_probs(model_view(model), PROMPTS[0]), reference.log_probs(model, PROMPTS[0]))
