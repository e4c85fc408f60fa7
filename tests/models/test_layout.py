import pytest
import torch
import transformers

from moralpath.engine import verify_model
from moralpath.engine.sweep import predictions
from moralpath.errors import MoralpathError
from moralpath.models.families import family_of
from moralpath.models.layout import Layout
from tests import parts, reference, tiny


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_an_encoder_is_refused(kind):
    with pytest.raises(MoralpathError, match="encoder"):
        family_of(transformers.AutoConfig.for_model(kind))


@pytest.mark.parametrize("kind", ["starcoder2", "stablelm", "gemma", "qwen2_moe"])
def test_an_unlisted_decoder_offers_residuals_which_steer_as_plain_passes_do(kind):
    experts = {
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
        "shared_expert_intermediate_size": 8,
    }
    model = tiny.model(kind, head_dim=8, **(experts if "moe" in kind else {}))
    verify_model(packed := parts.packed(model))
    assert packed.layout.family.offers == ("residuals",)
    sweep, prompt = parts.sweep("causal", packed.layout), parts.PROMPTS[0]
    for way, rows in predictions(packed, [prompt], [[parts.ANCHOR]], sweep):
        alpha, start = parts.ALPHAS[way.setting], len(prompt) - 1
        parts.close(
            rows, reference.steered_log_probs(model, prompt + parts.ANCHOR, sweep.edit, alpha, start)[start:]
        )


@pytest.mark.parametrize(
    "kind, changes, reason",
    [
        ("gemma3_text", {"use_bidirectional_attention": True}, "no token attends to a later one"),
        ("llama", {"is_causal": False}, "no token attends to a later one"),
        ("lfm2", {"is_causal": False}, "no token attends to a later one"),
    ],
)
def test_a_model_that_the_engine_would_get_wrong_is_refused(kind, changes, reason):
    with pytest.raises(MoralpathError, match=reason):
        verify_model(parts.packed(tiny.model(kind, **changes)))


def test_layers_whose_output_is_not_the_residual_stream_are_refused():
    model = tiny.model("starcoder2")
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda _, inputs: (3 * inputs[0],))
    with pytest.raises(MoralpathError, match="a layer's output is the next one's input"):
        verify_model(parts.packed(model))


def test_what_is_no_language_model_is_refused():
    for other in (parts.model().model, "llama", None):
        with pytest.raises(MoralpathError, match="AutoModelForCausalLM"):
            Layout(other)


@pytest.mark.parametrize("part", ["model.layers.1", "lm_head"])
def test_an_offloaded_model_is_refused(part):
    model = tiny.model()
    model.get_submodule(part).to("meta")
    with pytest.raises(MoralpathError, match="offloaded"):
        Layout(model)


@pytest.mark.parametrize("kind", parts.KINDS)
def test_tensors_follow_each_layers_device(kind):
    """The meta device stands in for a second GPU: it too refuses to mix with the CPU."""
    model = tiny.model()
    packed = parts.packed(model)

    def move(_, *inputs):
        return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), inputs)

    view = packed.layout.model
    for module in (view.model.layers[2], view.model.norm, view.lm_head):
        module.to("meta").register_forward_pre_hook(move, with_kwargs=True)
    sweep = parts.sweep(kind, packed.layout)
    found = [rows for _, rows in predictions(packed, parts.PROMPTS, [[parts.ANCHOR]] * 3, sweep)]
    assert [(rows.device.type, len(rows)) for rows in found] == [("meta", 3)] * 6
