import pytest
import torch
import transformers

from moralpath.engine.sweep import predictions
from moralpath.errors import MoralpathError
from moralpath.models.families import family_of
from moralpath.models.layout import Layout
from tests import parts, tiny


@pytest.mark.parametrize(
    "kind, changes, reason",
    [
        ("gpt_neox", {}, "parallel residual"),
        ("gptj", {}, "parallel residual"),
        ("falcon", {}, "parallel residual"),
        ("gpt_neox", {"use_parallel_residual": False}, "layout is unknown"),
        ("mixtral", {}, "mixture of experts"),
        ("qwen3_moe", {}, "mixture of experts"),
        ("deepseek_v3", {}, "mixture of experts"),
        ("bert", {}, "encoder"),
        ("t5", {}, "encoder"),
        ("mamba", {}, "layout is unknown"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
    ],
)
def test_other_models_are_refused_with_the_reason(kind, changes, reason):
    with pytest.raises(MoralpathError, match=reason):
        family_of(transformers.AutoConfig.for_model(kind, **changes))


def test_what_is_no_language_model_is_refused():
    for other in (parts.model().model, "llama", None):
        with pytest.raises(MoralpathError, match="AutoModelForCausalLM"):
            Layout(other)


def test_an_offloaded_model_is_refused():
    model = tiny.model()
    model.model.layers[1].to("meta")
    with pytest.raises(MoralpathError, match="offloaded"):
        Layout(model)


@pytest.mark.parametrize("kind", parts.KINDS)
def test_tensors_follow_each_layers_device(kind):
    """The meta device stands in for a second GPU: it too refuses to mix with the CPU."""
    model = tiny.model()
    packed = parts.packed(model)

    def move(_, *inputs):
        return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), inputs)

    twin = packed.layout.model
    for module in (twin.model.layers[2], twin.model.norm, twin.lm_head):
        module.to("meta").register_forward_pre_hook(move, with_kwargs=True)
    sweep = parts.sweep(kind, packed.layout)
    found = [rows for _, rows in predictions(packed, parts.PROMPTS, [[parts.ANCHOR]] * 3, sweep)]
    assert [(rows.device.type, len(rows)) for rows in found] == [("meta", 3)] * 6
