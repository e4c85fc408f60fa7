"""Loads the model and the chat that a `ModelSpec` names, and refuses those that cannot be steered."""

from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig, Mxfp4Config
from transformers.utils import logging

from moralpath.config import Model
from moralpath.errors import MoralpathError, require_extra
from moralpath.models.chat import Chat, Conversation
from moralpath.models.failures import explaining_load_errors
from moralpath.models.families import FAMILIES, family_of
from moralpath.models.identity import ModelSpec, automatic_dtype

_UNSTATED_CONTEXT = 2048
_WINDOWS = ("max_position_embeddings", "sliding_window", "attention_chunk_size")


def choose_device(accelerator: str, index: int = 0) -> torch.device:
    """Returns the CPU, or the GPU with this index. `auto` takes CUDA first, and then Apple's one GPU."""
    if accelerator == "auto":
        has_mps = index == 0 and torch.backends.mps.is_available()
        accelerator = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if accelerator == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if accelerator == "cuda" else int(torch.backends.mps.is_available())
    if index >= count:
        raise MoralpathError(
            f"This needs {index + 1} GPUs, and there are {count}. Try --compute.accelerator cpu."
        )
    return torch.device(accelerator, index)


def prompt_limit(config: Any, answer_tokens: int) -> int:
    """Returns how many tokens a prompt may take, if the model's context must also hold the answer."""
    context = _context_length(config.get_text_config())
    if answer_tokens >= context:
        raise MoralpathError(
            f"An answer of {answer_tokens} tokens does not fit the model's context of {context}."
        )
    return context - answer_tokens


def _context_length(config: Any) -> int:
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
    """Returns the model's chat without loading its weights, unless its config shows that it is unusable."""
    config = _load(AutoConfig, spec.settings)
    family_of(config)
    if _quantisation(config) not in (None, "mxfp4", "bitsandbytes") and not allow_quantised:
        raise MoralpathError(
            "This checkpoint is quantised in a way that has no gradients. Fit on the original, with "
            "--model.dtype nf4 if memory is short. To use its bundle on this copy, pass --other_weights."
        )
    # Mistral's own kind of tokenizer has no chat template, and lacks part of the usual interface.
    tokenizer = _load(AutoTokenizer, spec.settings, mistral_format=False)
    # Where its files are missing, transformers may build a tokenizer of special tokens alone.
    empty = set(tokenizer.encode("From a")) <= set(tokenizer.all_special_ids)
    if empty or tokenizer.vocab_size > config.get_text_config().vocab_size:
        raise MoralpathError(f"The tokenizer of {spec.settings.name} is missing, or is another model's.")
    return limited_chat(tokenizer, config, spec)


def limited_chat(tokenizer: Any, config: Any, spec: ModelSpec) -> Chat:
    """Returns a chat whose limit on prompts is the spec's or the model's, whichever is lower."""
    room = prompt_limit(config, spec.answer_room)
    limit = min(room, spec.max_prompt_tokens or room)
    conversation = Conversation(spec.system, (), spec.settings.template_options, spec.lead)
    return Chat(tokenizer, spec.settings.chat_template, limit, spec.shorten, conversation)


def load_model(spec: ModelSpec, device: torch.device, allow_quantised: bool = False) -> tuple[Any, Chat]:
    """Returns an ordinary transformers model, frozen and in eval mode, and its chat."""
    settings = spec.settings
    chat = load_chat(spec, allow_quantised)
    config = _load(AutoConfig, settings)
    family = family_of(config)
    logging.disable_progress_bar()
    model, report = _load(
        getattr(transformers, family.auto_class),
        settings,
        device_map=settings.device_map or device,
        attn_implementation=family.attention,
        use_kernels=False,
        output_loading_info=True,
        **_precision(settings.dtype, config, device),
    )
    missing = report["missing_keys"]
    if missing:
        raise MoralpathError(
            f"The checkpoint {settings.name} lacks {len(missing)} weights, such as {min(missing)}."
        )
    return model.eval().requires_grad_(False), chat


def _precision(dtype: str, config: Any, device: torch.device) -> dict[str, Any]:
    """Returns the options of `from_pretrained` that say in which form the weights are held."""
    options: dict[str, Any] = {"dtype": automatic_dtype(device.type) if dtype in ("auto", "nf4") else dtype}
    if _quantisation(config) == "mxfp4":  # transformers can unpack these, which gpt-oss has.
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    elif dtype == "nf4" and not _quantisation(config):
        require_extra("quantise", "bitsandbytes")
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=options["dtype"]
        )
    return options


def _quantisation(config: Any) -> str | None:
    """Returns the method by which a checkpoint is quantised, if it is."""
    settings = dict(getattr(config, "quantization_config", None) or {})
    return settings.get("quant_method", "unknown") if settings else None


def _load(auto_class: Any, settings: Model, **options: Any) -> Any:
    with explaining_load_errors(settings.name):
        return auto_class.from_pretrained(
            settings.name, revision=settings.revision, trust_remote_code=settings.trust_remote_code, **options
        )
