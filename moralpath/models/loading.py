"""From a spec to a model that is ready to run."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Mxfp4Config
from transformers.utils import logging

from moralpath.config import Model
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat, Conversation
from moralpath.models.failures import explaining_load_errors
from moralpath.models.families import FAMILIES, family_of
from moralpath.models.identity import ModelSpec, automatic_dtype
from moralpath.models.kernels import use_onednn

_UNSTATED_CONTEXT = 2048
_WINDOWS = ("max_position_embeddings", "sliding_window", "attention_chunk_size")


def choose_device(accelerator: str, index: int = 0) -> torch.device:
    if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= (count := torch.cuda.device_count()):
        raise MoralpathError(
            f"This needs {index + 1} GPUs, and there are {count}. Try --compute.accelerator cpu."
        )
    return torch.device("cuda", index)


def prompt_limit(config: Any, answer_tokens: int) -> int:
    context = _context(config.get_text_config())
    if answer_tokens >= context:
        raise MoralpathError(
            f"An answer of {answer_tokens} tokens does not fit the model's context of {context}."
        )
    return context - answer_tokens


def _context(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    # Past this length LongRoPE changes every position's encoding, so one prompt would change its whole batch.
    if rope.get("rope_type") == "longrope":
        return rope["original_max_position_embeddings"]
    context = getattr(config, "max_position_embeddings", None) or _UNSTATED_CONTEXT
    if config.model_type in FAMILIES:
        return context
    # The check of an unlisted model is short, and would not show a window that only its own mask knows of.
    return min(getattr(config, name, None) or context for name in _WINDOWS)


def load_chat(spec: ModelSpec, allow_quantised: bool = False) -> Chat:
    """The tokenizer's side alone. It also refuses a model that cannot be steered."""
    config = _load(AutoConfig, spec.settings)
    family_of(config)
    if getattr(config, "quantization_config", None) and not (allow_quantised or _is_mxfp4(config)):
        raise MoralpathError(
            "This checkpoint is quantised, and fitting needs plain weights and their gradients. Fit on the "
            "original. To use its bundle on this copy, pass --other_weights."
        )
    tokenizer = _load(AutoTokenizer, spec.settings)
    # Where its files are missing, transformers may build a tokenizer of special tokens alone.
    empty = set(tokenizer.encode("From a")) <= set(tokenizer.all_special_ids)
    if empty or tokenizer.vocab_size > config.get_text_config().vocab_size:
        raise MoralpathError(f"The tokenizer of {spec.settings.name} is missing, or is another model's.")
    return limited_chat(tokenizer, config, spec)


def limited_chat(tokenizer: Any, config: Any, spec: ModelSpec) -> Chat:
    """Under the limit on prompts that the spec and the model's context set."""
    room = prompt_limit(config, spec.answer_room)
    limit = min(room, spec.max_prompt_tokens or room)
    conversation = Conversation(spec.system, (), spec.settings.template_options, spec.lead)
    return Chat(tokenizer, spec.settings.chat_template, limit, spec.shorten, conversation)


def load_model(spec: ModelSpec, device: torch.device, allow_quantised: bool = False) -> tuple[Any, Chat]:
    """The transformers model, frozen, and its chat."""
    settings, chat, config = spec.settings, load_chat(spec, allow_quantised), _load(AutoConfig, spec.settings)
    logging.disable_progress_bar()
    model, report = _load(
        AutoModelForCausalLM,
        settings,
        dtype=automatic_dtype(device.type) if settings.dtype == "auto" else settings.dtype,
        device_map=settings.device_map or device,
        attn_implementation=family_of(config).attention,
        use_kernels=False,
        output_loading_info=True,
        **({"quantization_config": Mxfp4Config(dequantize=True)} if _is_mxfp4(config) else {}),
    )
    if missing := sorted(report["missing_keys"]):
        raise MoralpathError(
            f"The checkpoint {settings.name} lacks {len(missing)} weights, such as {missing[0]}."
        )
    use_onednn(model)
    return model.eval().requires_grad_(False), chat


def _is_mxfp4(config: Any) -> bool:
    """gpt-oss is published only so, and transformers can unpack it to plain weights."""
    return dict(getattr(config, "quantization_config", None) or {}).get("quant_method") == "mxfp4"


def _load(auto_class: Any, settings: Model, **options: Any) -> Any:
    with explaining_load_errors(settings.name):
        return auto_class.from_pretrained(
            settings.name, revision=settings.revision, trust_remote_code=settings.trust_remote_code, **options
        )
