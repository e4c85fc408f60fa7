"""Writes a control vector, or a LoRA, that llama.cpp loads, with a chat template beside it."""

import json
import shlex
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from moralpath.edits import Shift
from moralpath.edits.portable import Shifts
from moralpath.engine import Sweep
from moralpath.errors import MoralpathError, require_extra
from moralpath.export.source import Source, Summary
from moralpath.export.template import template_options
from moralpath.models.families import FAMILIES
from stores.files import replacing, write_file

# llama.cpp's names for model families, and for their projections.
ARCHITECTURES = {name: name for name in ("llama", "smollm3", "qwen2", "qwen3")} | {"mistral": "llama"}
_TENSORS = {"query": "attn_q", "attention_out": "attn_output", "down_proj": "ffn_down"}
# For these, llama.cpp reorders each query head to put the two halves of a rotary pair side by side.
_INTERLEAVED = ("llama", "smollm3")


def files(out: Path) -> list[Path]:
    """Returns the files that `write` creates."""
    return [out, out.with_name(f"{out.name}.jinja")]


def write(source: Source, out: Path) -> Summary:
    """Writes shifts as a control vector, or low-rank adapters as a LoRA, to the file `out`."""
    require_extra("gguf", "gguf")
    if source.portable is None:
        raise MoralpathError(
            f"llama.cpp takes a shift or a low-rank adapter, and {source.bundle.method} is neither. "
            "Export traced, causal, caa, iti or learned."
        )
    if isinstance(source.portable, Shifts):
        return _write_control_vector(source, source.portable, out)
    return _write_lora(source, out)


def _write_control_vector(source: Source, shifts: Shifts, out: Path) -> Summary:
    if not shifts.vector.any():
        raise MoralpathError(f"{source.title} shifts nothing, so its control vector would be zero.")
    vectors = _project_to_residual(source, shifts) if shifts.in_heads else shifts.vector
    directions = torch.zeros(source.shape["layers"], source.shape["width"])
    directions.index_add_(0, shifts.layer.clamp_min(1), vectors)  # llama.cpp has none for the first layer.
    # At the first of two corners, a `Shift` adds half the difference of its vectors.
    as_exported = Shift(layer=torch.arange(len(directions)), toward=torch.stack([directions, -directions], 1))
    fidelity = source.reference.compare(source.model, Sweep.over(as_exported, [(1, 0)], all_positions=True))
    metadata = {"general.name": source.title, "controlvector.model_hint": source.shape["family"]}
    tensors = {f"direction.{layer}": vector for layer, vector in enumerate(directions) if vector.any()}
    _save(source, out, "controlvector", metadata, tensors)
    losses = {
        "The anchor clamp, so U_op no longer follows α.": shifts.without_clamp,
        "The unsteered prompt: llama.cpp adds the vector at every position.": not source.bundle.all_positions,
        "The place of a shift in heads: it comes after its layer's FFN, and not before.": shifts.in_heads,
        "The place of the first layer's shift: it comes a layer later.": vectors[shifts.layer == 0].any(),
        "The choice of α for each request: llama-server takes a scale only as it starts.": True,
    }
    return Summary(
        f"This is the shift of {source.title}, as a control vector.",
        fidelity,
        [loss for loss, applies in losses.items() if applies],
        _command(source, "--control-vector", out),
    )


def _project_to_residual(source: Source, shifts: Shifts) -> Tensor:
    """Returns what each shift of a layer's heads adds to the residual, as [shifts, width]."""
    family = FAMILIES.named(source.shape["family"])
    if family.attention_norm:
        raise MoralpathError(
            f"A {family.name} model normalises its attention's output, so a shift in its heads is "
            "no fixed vector. Export causal or caa."
        )
    layout = source.model.packed.layout
    blocks = layout.blocks
    vectors = [
        blocks[layer].output_weight.float().cpu() @ vector * blocks[layer].attention_scale
        if layer in layout.head_layers
        else torch.zeros(layout.width)
        for layer, vector in zip(shifts.layer.tolist(), shifts.vector, strict=True)
    ]
    return torch.stack(vectors)


def _write_lora(source: Source, out: Path) -> Summary:
    source.check_adapters("llama.cpp")
    architecture = ARCHITECTURES.get(source.shape["family"])
    if not architecture:
        raise MoralpathError(
            f"A LoRA for llama.cpp can be written for {', '.join(ARCHITECTURES)}, and not for "
            f"{source.shape['family']}. Export to peft, and use llama.cpp's convert_lora_to_gguf.py."
        )
    adapters, fidelity = source.measured_adapters()
    tensors = {}
    for layer, part, a, b in adapters:
        if part == "query" and architecture in _INTERLEAVED:
            b = b.unflatten(0, (source.shape["heads"], 2, -1)).transpose(1, 2).flatten(0, 2)
        tensors[f"blk.{layer}.{_TENSORS[part]}.weight.lora_a"] = a
        tensors[f"blk.{layer}.{_TENSORS[part]}.weight.lora_b"] = b
    rank = len(adapters[0].a)
    metadata = {
        "general.name": source.title,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": float(rank),  # This makes the scale 1.
    }
    lost = []
    if source.activated:
        metadata["adapter.alora.invocation_tokens"] = [source.last_prompt_token()]
        lost = ["Its exact start: llama-server activates it one token early.", "Mixing it with another."]
    _save(source, out, architecture, metadata, tensors)
    kind = "an activated LoRA" if source.activated else "a LoRA"
    kept = f"This is {source.title}, as {kind} of rank {rank}."
    return Summary(kept, fidelity, lost, _command(source, "--lora", out))


def _command(source: Source, option: str, out: Path) -> str:
    # llama-server sets the thinking switch itself, so the template's default would not hold.
    options = json.dumps(template_options(source.bundle))
    template = ["--chat-template-file", str(files(out)[1]), "--chat-template-kwargs", options]
    return shlex.join(["llama-server", "--model", "MODEL.gguf", option, str(out), *template])


def _save(
    source: Source, out: Path, architecture: str, metadata: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    from gguf import GGUFValueType, GGUFWriter

    write_file(files(out)[1], source.chat_template)
    with replacing(out) as draft:
        writer = GGUFWriter(draft, architecture)
        for key, value in metadata.items():
            item_type = GGUFValueType.UINT32 if isinstance(value, list) else None  # A list holds token ids.
            writer.add_key_value(key, value, GGUFValueType.get_type(value), item_type)
        for name, values in tensors.items():
            writer.add_tensor(name, values.contiguous().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
