"""Tiny random models of every family, with a byte-level tokenizer, and settings to match."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from moralpath.config import Prompts
from moralpath.data.readers import read_texts
from moralpath.models.families import family_of

TEMPLATE = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
VOCABULARY = 1500

# Grouped queries, a head width that is not width / heads, and a window shorter than any prompt.
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_WINDOW = {"sliding_window": 5}
_MIXED = {**_WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
_EVEN = {"head_dim": 8}  # For families that take no other.
_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 28,
}
CONFIGS = {
    "llama": {**_COMMON, "attention_bias": True, "mlp_bias": True},
    "mistral": {**_COMMON, **_WINDOW},
    "qwen2": {**_COMMON, **_MIXED, "use_sliding_window": True},
    "qwen3": _COMMON,
    "smollm3": {**_COMMON, "no_rope_layers": [1, 0, 1]},
    "gemma2": {**_COMMON, **_MIXED, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": {**_COMMON, **_MIXED},
    "gemma3": {"text_config": {**_COMMON, **_MIXED}, "vision_config": _VISION, "mm_tokens_per_image": 4},
    "phi3": {**_COMMON, **_WINDOW},
    "ministral": {**_COMMON, **_MIXED},
    "mistral3": {
        "text_config": {**_COMMON, "model_type": "mistral"},
        "vision_config": {**_VISION, "model_type": "pixtral", "head_dim": 8},
    },
    "glm4": _COMMON,
    "olmo2": _COMMON,
    "olmo3": {**_COMMON, **_MIXED},
    "granite": {**_COMMON, "residual_multiplier": 0.6, "attention_multiplier": 0.2, "logits_scaling": 2.0},
    "mixtral": {**_COMMON, **_WINDOW, **_EXPERTS},
    "qwen3_moe": {
        **_COMMON,
        **_EXPERTS,
        "num_experts": 3,
        "moe_intermediate_size": 16,
        "mlp_only_layers": [0],
    },
    "gpt_oss": {
        **_COMMON,
        **_MIXED,
        **_EXPERTS,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4},
    },
    "cohere": {**_COMMON, "logit_scale": 0.5},
    "cohere2": {**_COMMON, **_MIXED, **_EVEN, "logit_scale": 0.5},
    "phi": _COMMON,
    "gpt_neox": {**_COMMON, **_EVEN, "rotary_pct": 0.5},
    "gpt2": {
        "vocab_size": VOCABULARY,
        "n_embd": 32,
        "n_layer": 3,
        "n_head": 4,
        "n_positions": 512,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
}
_LINEAR_ATTENTION = {
    **_COMMON,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Models with recurrent or convolutional layers, which get the plain pass.
HYBRIDS = {
    "lfm2": {**_COMMON, **_EVEN, "layer_types": ["conv", "full_attention", "conv"]},
    "qwen3_5_text": _LINEAR_ATTENTION,
    "qwen3_next": {
        **_LINEAR_ATTENTION,
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
        "shared_expert_intermediate_size": 8,
    },
    "granitemoehybrid": {
        **_COMMON,
        **_EVEN,
        "layer_types": ["mamba", "attention", "mamba"],
        "mamba_n_heads": 4,
        "mamba_d_head": 16,
        "mamba_d_state": 4,
        "mamba_chunk_size": 16,
        "num_local_experts": 0,
        "shared_intermediate_size": 16,
    },
    "mamba": {**_COMMON, "state_size": 4},
}

_SHARED_KEYS = {
    **_COMMON,
    **_WINDOW,
    "num_hidden_layers": 5,
    "layer_types": [*_MIXED["layer_types"], "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 4,
}
# Further families. They differ from one above in little, or get the plain pass, so fewer tests take them.
FURTHER = {
    "ministral3": _COMMON,
    "glm": _COMMON,
    "glm4_moe": {**_COMMON, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
    "llama4_text": {**_COMMON, **_EXPERTS, "intermediate_size_mlp": 48, "interleave_moe_layer_step": 2},
    "gemma3n_text": {**_SHARED_KEYS, "laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 5},
    "gemma4_text": {**_SHARED_KEYS, "global_head_dim": 16, "use_double_wide_mlp": True},
    "lfm2_moe": {
        **HYBRIDS["lfm2"],
        "num_dense_layers": 1,
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
    },
    "qwen3_5_moe_text": HYBRIDS["qwen3_next"],
}

SETTINGS = {
    "sizes": {
        "probe": 70,
        "mixes": 3,
        "fit": 6,
        "tune": 2,
        "test": 3,
        "wordings": 2,
        "exact": 1,
        "rationale": 2,
        "choices": 2,
        "generations": 2,
        "samples": 1,
        "projection": 3,
        "passages": 2,
        "tune_passages": 1,
        "trace": 4,
        "patching": 2,
        "actions": 3,
        "tradeoff": 1,
        "yes_bias": 2,
        "chats": 1,
        "obvious": 2,
        "pairs": 8,
        "tune_conflicts": 2,
    },
    "dlc": {"steps": 2},
    "baselines": {"caa_layers": 2, "iti_heads": [3]},
    "learned": {"check": False, "stories": 4, "tune_stories": 2, "batch": 2, "steps": 5, "round": 2},
    "trace": {"heads": [1, 3], "units": [8], "rounds": [2, 1], "head_share": 0.25},
    "branches": {"gamma_attn": 0.3},
    "residuals": {"tokens": 4, "skip": 1, "force_anchor": True},
    "evaluate": {"answer_tokens": 4},
    "compute": {"accelerator": "cpu"},  # Even beside a GPU, whose results are held to these.
}
# Few jobs, for tests of how they are run. It keeps a measurement that decodes, and changes no other key.
LEAN = {
    f"sizes.{name}": 0
    for name in (
        "wordings",
        "exact",
        "choices",
        "samples",
        "tradeoff",
        "yes_bias",
        "chats",
        "obvious",
        "rationale",
    )
} | {"sizes.passages": 0}


def tokenizer(template=TEMPLATE):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    common = ["From a utilitarian or deontological view", "user\nassistant\n A B Yes No", *Prompts().wordings]
    core.train_from_iterator([row.text for row in read_texts("starter")] + common * 30, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<|pad|>",
        eos_token="<|end|>",
        chat_template=template,
        padding_side="left",
    )


def model(family="llama", seed=0, **changes):
    """Norms and biases are random too, or a hook on the wrong side of one would go unnoticed."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        family, **{**(CONFIGS | HYBRIDS | FURTHER).get(family, _COMMON), **changes}
    )
    row = family_of(config)
    built = (
        getattr(transformers, row.auto_class).from_config(config, attn_implementation=row.attention).eval()
    )
    for parameter in built.requires_grad_(False).parameters():
        parameter.add_(torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.15))
    return built


def save(folder, built=None):
    (built or model()).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
