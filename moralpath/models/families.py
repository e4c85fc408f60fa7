"""Where each family keeps its parts. To support another family, add a row."""

from dataclasses import dataclass, replace
from typing import Any

from moralpath.errors import MoralpathError
from moralpath.registry import Registry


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
    attention_out: str = "self_attn.o_proj"
    attention_norm: str | None = None
    """Normalises the attention's output before it joins the residual."""
    ffn_norm: str | None = "post_attention_layernorm"
    """Normalises the FFN's input."""
    gate_proj: str | None = "mlp.gate_proj"
    """None where the FFN has one input projection; the same as `up_proj` where they are fused, this first."""
    up_proj: str | None = "mlp.up_proj"
    """None where there are no FFN units that hear their own layer's heads."""
    down_proj: str = "mlp.down_proj"
    activation: str = "mlp.act_fn"
    transposed: bool = False
    """Weights are stored [in, out]."""
    attention: str = "sdpa"

    @property
    def offers(self) -> tuple[str, ...]:
        """The parts that a method may ask for."""
        return ("residuals", "heads", "units") if self.up_proj else ("residuals", "heads")


_GEMMA = Family(
    "gemma3_text", attention_norm="post_attention_layernorm", ffn_norm="pre_feedforward_layernorm"
)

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
        Family("olmo2", attention_norm="post_attention_layernorm", ffn_norm=None),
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
    ],
)

_ALWAYS_PARALLEL = ("gptj", "codegen", "phi", "cohere", "cohere2")
_PARALLEL_FLAGS = ("use_parallel_residual", "parallel_attn")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


def family_of(config: Any) -> Family:
    """The row for a transformers config, or an error that says why there is none."""
    if getattr(config, "quantization_config", None):
        raise MoralpathError(
            "moralpath cannot steer a quantised model: it reads the weights as plain matrices. "
            "Use the unquantised checkpoint."
        )
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    raise MoralpathError(
        f"moralpath cannot steer a model of type {config.model_type}: {_obstacle(config)}. "
        f"It knows {', '.join(FAMILIES)}."
    )


def _obstacle(config: Any) -> str:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    text = config.get_text_config()
    if getattr(config, "is_encoder_decoder", False) or config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "it is an encoder or an encoder-decoder, and the method reads a decoder's next token"
    if any(getattr(text, name, None) for name in _EXPERT_COUNTS):
        return "it is a mixture of experts, with no fixed FFN units, so binary control is undefined"
    if config.model_type in _ALWAYS_PARALLEL or any(getattr(text, name, False) for name in _PARALLEL_FLAGS):
        return (
            "it has a parallel residual, so an FFN never sees its own layer's heads, and binary control "
            "is undefined"
        )
    return "its layout is unknown, and a guess could give wrong numbers (a moralpath.Family describes one)"
