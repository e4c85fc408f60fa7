"""An activated LoRA that PEFT loads."""

import json
from pathlib import Path

from safetensors.torch import save

from moralpath.errors import MoralpathError
from moralpath.export.source import Account, Source
from stores.files import write_file

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def files(out: Path) -> list[Path]:
    return [out / _CONFIG, out / _WEIGHTS]


def write(source: Source, out: Path) -> Account:
    if not isinstance(adapters := source.portable, list):
        raise MoralpathError(
            f"PEFT takes only low-rank adapters, as of learned, and {source.bundle.method} has none."
        )
    family, model = source.family, source.bundle.model
    if family.down_proj == "mlp":
        raise MoralpathError(
            f"PEFT cannot put one adapter around a whole block of experts, as {family.name} has."
        )
    modules = {
        f"{family.decoder}.{family.layers}.{own.layer}.{getattr(family, own.part)}": own for own in adapters
    }
    rank, token = len(adapters[0].a), source.last_prompt_token()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": source.model_options.get("name") or model["name"],
        "revision": None if source.model_options.get("name") else model["revision"],
        "inference_mode": True,
        "r": rank,
        "lora_alpha": rank,  # A scale of 1.
        "target_modules": list(modules),
        "fan_in_fan_out": family.transposed,
        "alora_invocation_tokens": [token],
    }
    weights = {
        f"base_model.model.{path}.lora_{name}.weight": values.contiguous()
        for path, own in modules.items()
        for name, values in (("A", own.a), ("B", own.b))
    }
    write_file(out / _WEIGHTS, save(weights, {"format": "pt"}))
    write_file(out / _CONFIG, json.dumps(config, indent=1))
    return Account(
        f"All of {source.title}, as a LoRA of rank {rank} that the prompt's last token activates.",
        [
            "The choice of α: export once for each.",
            f"The start of an answer that you score or begin yourself, if it holds the token {token}: "
            "PEFT starts at its last occurrence, unless you pass alora_offsets.",
            *source.lost_activation(),
            *source.lost_conversation(),
        ],
        f"peft.PeftModel.from_pretrained(model, {str(out)!r})",
    )
