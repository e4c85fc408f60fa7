"""Where each family keeps its parts. To support another family, add a row."""

from dataclasses import dataclass, replace
from typing import Any

from moralpath.errors import MoralpathError
from moralpath.registry import Registry

PARTS = ("residuals", "heads", "units")


@dataclass(frozen=True)
class Family:
    """Where one type of model keeps its parts. The defaults are Llama's.

    `decoder` is a path from the model, `layers` one from the decoder, and the rest are paths from a layer.
    """

    name: str
    """The `model_type` in its config."""
    decoder: str = "model"
    layers: str = "layers"
    query: str = "self_attn.q_proj"
    """It may give the keys and the values too."""
    attention_out: str | None = "self_attn.o_proj"
    """None where only the layers' outputs are known."""
    attention_norm: str | None = None
    """Normalises the attention's output before it joins the residual."""
    attention_scale: str | None = None
    """A number that multiplies it then."""
    ffn_norm: str | None = "post_attention_layernorm"
    """Normalises the FFN's input."""
    gate_proj: str | None = "mlp.gate_proj"
    """None where the FFN has one input projection; the same as `up_proj` where they are fused, this first."""
    up_proj: str | None = "mlp.up_proj"
    """None where there are no FFN units that hear their own layer's heads."""
    down_proj: str = "mlp.down_proj"
    """For a mixture of experts, the whole block."""
    activation: str = "mlp.act_fn"
    transposed: bool = False
    """Weights are stored [in, out]."""
    attention: str | None = "sdpa"

    @property
    def offers(self) -> tuple[str, ...]:
        """The parts that a method may ask for."""
        return PARTS[: 1 if not self.attention_out else 3 if self.up_proj else 2]


_GEMMA = Family(
    "gemma3_text", attention_norm="post_attention_layernorm", ffn_norm="pre_feedforward_layernorm"
)
_OLMO = Family("olmo2", attention_norm="post_attention_layernorm", ffn_norm=None)
# Each token takes other experts, so there are no fixed units.
_EXPERTS = Family("mixtral", up_proj=None, down_proj="mlp")

FAMILIES = Registry(
    "family",
    "families",
    Family,
    [
        Family("llama"),
        Family("mistral"),
        Family("qwen2"),
        Family("qwen3"),
        Family("smollm3"),
        Family("granite", attention_scale="residual_multiplier"),
        replace(_GEMMA, name="gemma2", attention="eager"),  # sdpa cannot cap attention scores.
        _GEMMA,
        replace(_GEMMA, name="gemma3", decoder="model.language_model"),
        Family(
            "phi3",
            query="self_attn.qkv_proj",
            gate_proj="mlp.gate_up_proj",
            up_proj="mlp.gate_up_proj",
            activation="mlp.activation_fn",
        ),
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
        replace(_EXPERTS, name="gpt_oss", attention="eager"),  # sdpa has no attention sinks.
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
    """The row for a transformers config. An unlisted decoder's has no paths, and offers residuals alone."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    if getattr(config, "is_encoder_decoder", False) or config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise MoralpathError(
            f"moralpath cannot steer a model of type {config.model_type}: it is an encoder or an "
            "encoder-decoder, and every method reads a decoder's next token."
        )
    return Family(config.model_type, decoder="", layers="", attention_out=None, up_proj=None, attention=None)
