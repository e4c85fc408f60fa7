"""Writes a LoRA that PEFT, transformers and vLLM load."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from moralpath.export.folder import COMMON_FILES, drafting, refuse_model_folder
from moralpath.export.source import Source, Summary


def files(out: Path) -> list[Path]:
    """Returns the files that `write` creates."""
    return [out / name for name in ("adapter_config.json", "adapter_model.safetensors", *COMMON_FILES)]


def write(source: Source, out: Path) -> Summary:
    """Writes the bundle's low-rank adapters into the folder `out`, with the tokenizer and a model card."""
    source.check_adapters("PEFT")
    refuse_model_folder(source, out)
    adapters, fidelity = source.measured_adapters()
    family = source.model.packed.layout.family
    modules = [
        f"{family.decoder}.{family.layers}.{layer}.{getattr(family, part)}" for layer, part, *_ in adapters
    ]
    weights = {}
    for module, adapter in zip(modules, adapters, strict=True):
        weights[f"base_model.model.{module}.lora_A.weight"] = adapter.a.contiguous()
        weights[f"base_model.model.{module}.lora_B.weight"] = adapter.b.contiguous()
    rank = len(adapters[0].a)
    name, revision = source.base_model
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": name,
        "revision": revision,
        "inference_mode": True,
        "r": rank,
        "lora_alpha": rank,  # This makes the scale 1.
        "target_modules": modules,
        "fan_in_fan_out": family.transposed,
    }
    lost = ["The choice of α: export once for each."]
    if source.activated:
        token = source.last_prompt_token()
        config["alora_invocation_tokens"] = [token]
        lost += [
            "Every loader but PeftModel, under which it would load and do nothing.",
            f"The start of an answer that you score or begin yourself, if it holds the token {token}: "
            "PEFT starts at its last occurrence, unless you pass alora_offsets.",
        ]
    kind = "that the prompt's last token activates" if source.activated else "that acts at every position"
    usage = f"peft.PeftModel.from_pretrained(model, {str(out)!r}), with the tokenizer from that folder"
    summary = Summary(f"This is {source.title}, as a LoRA of rank {rank} {kind}.", fidelity, lost, usage)
    with drafting(source, summary, out, files(out)) as draft:
        save_file(weights, draft / "adapter_model.safetensors", {"format": "pt"})
        (draft / "adapter_config.json").write_text(json.dumps(config, indent=1))
    return summary
