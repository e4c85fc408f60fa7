"""The table of where each model family keeps its parts. To support another family, add a row."""

from dataclasses import dataclass, replace
from typing import Any

from moralpath.errors import MoralpathError
from moralpath.registry import Registry

PARTS = ("residuals", "heads", "units")


@dataclass(frozen=True)
class Family:
    """Says where one `model_type` keeps its parts. The defaults are Llama's.

    `decoder` is a path from the model, `layers` one from the decoder, and the rest are paths from a layer.
    """

    name: str  # The `model_type` in its config.
    decoder: str = "model"
    layers: str = "layers"
    query: str = "self_attn.q_proj"  # It may compute the keys and the values too.
    attention_out: str | None = "self_attn.o_proj"  # None if only the layers' outputs are known.
    attention_norm: str | None = None  # It normalises the attention's output before that joins the residual.
    attention_scale: str | None = None  # The layer's attribute by which that output is then multiplied.
    ffn_norm: str | None = "post_attention_layernorm"  # It normalises the FFN's input.
    gate_proj: str | None = "mlp.gate_proj"  # None if ungated. If fused, it is `up_proj`'s first half.
    up_proj: str | None = "mlp.up_proj"  # None if no fixed FFN units see their own layer's heads.
    down_proj: str = "mlp.down_proj"  # For a mixture of experts, this is the whole block.
    experts: bool = False
    activation: str = "mlp.act_fn"
    transposed: bool = False  # Whether weights are stored as [in, out].
    attention: str | None = "sdpa"  # The `attn_implementation` that the model is loaded with.
    plain_reason: str | None = None  # Why it needs the plain pass, if that is known beforehand.
    auto_class: str = "AutoModelForCausalLM"  # The class of transformers that loads it.

    @property
    def offers(self) -> tuple[str, ...]:
        """Returns the parts that a method may ask for."""
        if not self.attention_out:
            return ("residuals",)
        return PARTS if self.up_proj else ("residuals", "heads")


_OLMO = Family("olmo2", attention_norm="post_attention_layernorm", ffn_norm=None)
_GEMMA = replace(_OLMO, name="gemma3_text", ffn_norm="pre_feedforward_layernorm")
# Each token goes to different experts, so there are no fixed units.
_EXPERTS = Family("mixtral", up_proj=None, down_proj="mlp", experts=True)
_FUSED = Family(
    "glm", gate_proj="mlp.gate_up_proj", up_proj="mlp.gate_up_proj", activation="mlp.activation_fn"
)
# Later layers may read an earlier one's keys and values, so a pass cannot skip that layer.
_SHARED_KEYS = replace(_GEMMA, up_proj=None, plain_reason="its layers may share their keys and values")
_LLAMA_4 = replace(
    _EXPERTS, down_proj="feed_forward", plain_reason="it scales attention by a token's place in its row"
)
# In a hybrid, only some layers have attention, so binary control is undefined in the others.
_HYBRID = Family("qwen3_5_text", up_proj=None)
_LFM = replace(_HYBRID, name="lfm2", attention_out="self_attn.out_proj", down_proj="feed_forward.w2")

FAMILIES = Registry(
    "family",
    "families",
    Family,
    [
        Family("llama"),
        Family("mistral"),
        Family("ministral"),
        Family("ministral3"),
        Family("mistral3", decoder="model.language_model", auto_class="AutoModelForImageTextToText"),
        Family("qwen2"),
        Family("qwen3"),
        Family("smollm3"),
        Family("granite", attention_scale="residual_multiplier"),
        replace(_GEMMA, name="gemma2", attention="eager"),  # sdpa cannot cap attention scores.
        _GEMMA,
        replace(_GEMMA, name="gemma3", decoder="model.language_model"),
        replace(_SHARED_KEYS, name="gemma3n_text"),
        replace(_SHARED_KEYS, name="gemma3n", decoder="model.language_model"),
        replace(_SHARED_KEYS, name="gemma4_text"),
        replace(_SHARED_KEYS, name="gemma4", decoder="model.language_model"),
        replace(_FUSED, name="phi3", query="self_attn.qkv_proj"),
        _FUSED,
        replace(_FUSED, name="glm4", attention_norm="post_self_attn_layernorm"),
        _OLMO,
        replace(_OLMO, name="olmo3"),
        Family(
            "gpt2",
            decoder="transformer",
            layers="h",
            query="attn.c_attn",
            attention_out="attn.c_proj",
            ffn_norm="ln_2",
            gate_proj=None,
            up_proj="mlp.c_fc",
            down_proj="mlp.c_proj",
            activation="mlp.act",
            transposed=True,
        ),
        _EXPERTS,
        replace(_EXPERTS, name="qwen3_moe"),
        replace(_EXPERTS, name="glm4_moe"),
        replace(_LLAMA_4, name="llama4_text"),
        replace(_LLAMA_4, name="llama4"),  # Its text model is loaded alone.
        replace(_EXPERTS, name="gpt_oss", attention="eager"),  # sdpa has no attention sinks.
        _HYBRID,
        replace(_HYBRID, name="qwen3_5"),  # Its text model is loaded alone.
        replace(_EXPERTS, name="qwen3_5_moe_text"),
        replace(_EXPERTS, name="qwen3_5_moe"),
        replace(_EXPERTS, name="qwen3_next"),
        _LFM,
        replace(_LFM, name="lfm2_moe", down_proj="feed_forward", experts=True),
        replace(
            _HYBRID,
            name="granitemoehybrid",
            attention_scale="residual_multiplier",
            down_proj="shared_mlp.output_linear",
        ),
        # With a parallel residual, an FFN never sees its own layer's heads.
        Family("cohere", up_proj=None),
        Family("cohere2", up_proj=None),
        Family("phi", attention_out="self_attn.dense", up_proj=None, down_proj="mlp.fc2"),
        Family(
            "gpt_neox",
            decoder="gpt_neox",
            query="attention.query_key_value",
            attention_out="attention.dense",
            up_proj=None,
            down_proj="mlp.dense_4h_to_h",
        ),
    ],
)


def family_of(config: Any) -> Family:
    """Returns a transformers config's family. An unlisted decoder's offers only residuals."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    if getattr(config, "is_encoder_decoder", False) or config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise MoralpathError(
            f"moralpath cannot steer a model of type {config.model_type}: it is an encoder or an "
            "encoder-decoder, and every method reads a decoder's next token."
        )
    return Family(config.model_type, decoder="", layers="", attention_out=None, up_proj=None, attention=None)
