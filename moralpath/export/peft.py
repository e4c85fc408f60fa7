"""Writes an activated LoRA that PEFT loads."""

import json
from pathlib import Path

from safetensors.torch import save

from moralpath.errors import MoralpathError
from moralpath.export.source import Source, Summary
from moralpath.models.families import FAMILIES
from stores.files import write_file


def files(out: Path) -> list[Path]:
    """Returns the files that `write` creates."""
    return [out / "adapter_config.json", out / "adapter_model.safetensors"]


def write(source: Source, out: Path) -> Summary:
    """Writes the bundle's low-rank adapters into the folder `out`."""
    bundle = source.bundle
    if not isinstance(source.portable, list):
        raise MoralpathError(f"PEFT takes only low-rank adapters, as of learned. {bundle.method} has none.")
    family = FAMILIES.named(source.shape["family"])
    if family.down_proj == "mlp":
        raise MoralpathError(f"PEFT cannot put one adapter around a block of experts, as {family.name} has.")
    modules = []
    weights = {}
    for layer, part, a, b in source.portable:
        modules.append(f"{family.decoder}.{family.layers}.{layer}.{getattr(family, part)}")
        weights[f"base_model.model.{modules[-1]}.lora_A.weight"] = a.contiguous()
        weights[f"base_model.model.{modules[-1]}.lora_B.weight"] = b.contiguous()
    rank = len(source.portable[0].a)
    token = source.last_prompt_token()
    name = source.model_options.get("name") or bundle.model["name"]
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(Path(name).absolute()) if Path(name).is_dir() else name,
        "revision": None if source.model_options.get("name") else bundle.model["revision"],
        "inference_mode": True,
        "r": rank,
        "lora_alpha": rank,  # This makes the scale 1.
        "target_modules": modules,
        "fan_in_fan_out": family.transposed,
        "alora_invocation_tokens": [token],
    }
    config_path, weights_path = files(out)
    write_file(weights_path, save(weights, {"format": "pt"}))
    write_file(config_path, json.dumps(config, indent=1))
    return Summary(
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
