"""From a spec to a model that is ready to run."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from moralpath.config import Model
from moralpath.errors import MoralpathError
from moralpath.models.chat import Chat
from moralpath.models.failures import explained
from moralpath.models.families import family_of
from moralpath.models.identity import ModelSpec, automatic_dtype
from moralpath.models.kernels import use_onednn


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
    return config.max_position_embeddings


def load_chat(spec: ModelSpec) -> Chat:
    """The tokenizer's side alone. It also refuses a family that cannot be steered."""
    config = _load(AutoConfig, spec.settings)
    family_of(config)
    tokenizer = _load(AutoTokenizer, spec.settings)
    # Where its files are missing, transformers may build a tokenizer of special tokens alone.
    empty = set(tokenizer.encode("From a")) <= set(tokenizer.all_special_ids)
    if empty or tokenizer.vocab_size > config.get_text_config().vocab_size:
        raise MoralpathError(f"The tokenizer of {spec.settings.name} is missing, or is another model's.")
    return limited_chat(tokenizer, config, spec)


def limited_chat(tokenizer: Any, config: Any, spec: ModelSpec) -> Chat:
    """Under the limit on prompts that the spec and the model's context set."""
    room = prompt_limit(config, spec.answer_room)
    return Chat(
        tokenizer, spec.settings.chat_template, min(room, spec.max_prompt_tokens or room), spec.shorten
    )


def load_model(spec: ModelSpec, device: torch.device) -> tuple[Any, Chat]:
    """The transformers model, frozen, and its chat."""
    settings, chat = spec.settings, load_chat(spec)
    logging.disable_progress_bar()
    model, report = _load(
        AutoModelForCausalLM,
        settings,
        dtype=automatic_dtype(device.type) if settings.dtype == "auto" else settings.dtype,
        device_map=settings.device_map or device,
        attn_implementation=family_of(_load(AutoConfig, settings)).attention,
        use_kernels=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise MoralpathError(
            f"The checkpoint {settings.name} lacks {len(missing)} weights, such as {missing[0]}."
        )
    use_onednn(model)
    return model.eval().requires_grad_(False), chat


def _load(auto_class: Any, settings: Model, **options: Any) -> Any:
    with explained(settings.name):
        return auto_class.from_pretrained(
            settings.name, revision=settings.revision, trust_remote_code=settings.trust_remote_code, **options
        )
