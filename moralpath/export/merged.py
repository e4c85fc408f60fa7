"""Writes an ordinary checkpoint, with the adapters added to its weights."""

import json
from pathlib import Path

import torch

from moralpath.config import Compute
from moralpath.engine import LanguageModel, PackedModel, Sweep, verify_model
from moralpath.errors import MoralpathError
from moralpath.export.folder import COMMON_FILES, drafting, refuse_model_folder
from moralpath.export.ollama import modelfile
from moralpath.export.source import Source, Summary
from moralpath.models.layout import Layout

_FILES = ("config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json")


def files(out: Path) -> list[Path]:
    """Returns the files that `write` creates, and an adapter's config, which a loader would prefer."""
    return [out / name for name in (*_FILES, *COMMON_FILES, "Modelfile", "adapter_config.json")]


def write(source: Source, out: Path) -> Summary:
    """Merges the adapters into the loaded model, measures that, and saves it in the folder `out`."""
    source.check_adapters("A merged model")
    if source.activated:
        raise MoralpathError("A merged model acts at every position. Leave out --activated.")
    refuse_model_folder(source, out)
    model = source.loaded[0]
    if any(weight.element_size() < 2 for weight in model.parameters()):
        raise MoralpathError("Merging needs plain weights. Pass --model.dtype bfloat16 --other_weights.")
    reference, adapters = source.reference, source.edit.portable(torch.tensor(source.mix))
    layout = Layout(model)
    for layer, part, a, b in adapters:
        weight = layout.blocks[layer].part(part).get_parameter("weight")
        change = (b @ a).to(weight.device)
        weight.copy_(weight.float() + (change.T if layout.family.transposed else change))
    # The merged weights themselves are measured, since in 16 bits a small change can round to nothing.
    merged = PackedModel(model, Compute())
    verify_model(merged)
    fidelity = reference.compare(LanguageModel(merged, source.model.chat), Sweep())
    summary = Summary(
        f"This is {source.title}, merged into the model's weights.",
        fidelity,
        ["The choice of α: export once for each."],
        f"{layout.family.auto_class}.from_pretrained({str(out)!r}), vllm serve, or ollama create",
    )
    with drafting(source, summary, out, files(out)) as draft:
        model.save_pretrained(draft)
        _add_older_rope_keys(draft / "config.json")
        (draft / "Modelfile").write_text(modelfile(source.bundle, source.loaded[1]), "utf-8")
    return summary


def _add_older_rope_keys(path: Path) -> None:
    """Repeats the position encoding under the keys that Ollama reads. It would silently take its defaults."""
    config = json.loads(path.read_bytes())
    scaling = dict(config.get("rope_parameters") or {})
    if "rope_theta" in scaling:
        config["rope_theta"] = scaling.pop("rope_theta")
        if scaling.get("rope_type", "default") != "default":
            config["rope_scaling"] = scaling
        path.write_text(json.dumps(config, indent=2))
