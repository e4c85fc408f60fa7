"""A control vector, or an activated LoRA, that llama.cpp loads."""

from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.edits.portable import Adapter, Shifts
from moralpath.errors import MoralpathError, require_extra
from moralpath.export.source import Account, Source
from stores.files import replacing


class Architecture(NamedTuple):
    """How llama.cpp knows a family."""

    name: str
    interleaved: bool
    """Whether its converter reorders each query head, to put the halves of a rotary pair side by side."""


ARCHITECTURES = {
    "llama": Architecture("llama", True),
    "mistral": Architecture("llama", True),
    "smollm3": Architecture("smollm3", True),
    "qwen2": Architecture("qwen2", False),
    "qwen3": Architecture("qwen3", False),
}
_TENSORS = {"query": "attn_q", "attention_out": "attn_output", "down_proj": "ffn_down"}


def files(out: Path) -> list[Path]:
    return [out]


def write(source: Source, out: Path) -> Account:
    require_extra("gguf", "gguf")
    if (portable := source.portable) is None:
        raise MoralpathError(
            f"llama.cpp takes a shift or a low-rank adapter, and {source.bundle.method} is neither. "
            "Export traced, causal, caa, iti or learned."
        )
    return (
        _control_vector(source, portable, out)
        if isinstance(portable, Shifts)
        else _lora(source, portable, out)
    )


def _control_vector(source: Source, shifts: Shifts, out: Path) -> Account:
    if not shifts.vector.any():
        raise MoralpathError(f"{source.title} shifts nothing, so its control vector would be zero.")
    shape = source.bundle.model["shape"]
    vectors = _projected(source, shifts) if shifts.in_heads else shifts.vector
    # llama.cpp has no direction for the first block.
    directions = torch.zeros(shape["layers"], shape["width"]).index_add(0, shifts.layer.clamp_min(1), vectors)
    _save(
        out,
        "controlvector",
        {"general.name": source.title, "controlvector.model_hint": shape["family"]},
        {f"direction.{layer}": own for layer, own in enumerate(directions) if own.any()},
    )
    losses = {
        "The anchor clamp, so U_op no longer follows α.": shifts.without_clamp,
        "The unsteered prompt: llama.cpp adds the vector at every position.": not source.bundle.all_positions,
        "The place of a shift in heads: it comes after its layer's FFN, and not before.": shifts.in_heads,
        "The place of the first layer's shift: it comes a layer later.": vectors[shifts.layer == 0].any(),
        "The choice of α for each request: llama-server takes a scale only as it starts.": True,
    }
    return Account(
        f"The shift of {source.title}, as a control vector.",
        [*(loss for loss, applies in losses.items() if applies), *source.lost_conversation()],
        f"llama-server --model MODEL.gguf --control-vector {quote(str(out))}",
    )


def _projected(source: Source, shifts: Shifts) -> Tensor:
    """What the shifts of the heads add to the residual: [R, d]."""
    if source.family.attention_norm:
        raise MoralpathError(
            f"A {source.family.name} model normalises its attention's output, so a shift in its heads is "
            "no fixed vector. Export causal or caa."
        )
    blocks, rows = source.layout().blocks, zip(shifts.layer.tolist(), shifts.vector, strict=True)
    return torch.stack(
        [
            blocks[layer].output_weight.float().cpu() @ own * blocks[layer].attention_scale
            for layer, own in rows
        ]
    )


def _lora(source: Source, adapters: list[Adapter], out: Path) -> Account:
    if not (architecture := ARCHITECTURES.get(source.family.name)):
        raise MoralpathError(
            f"A LoRA for llama.cpp can be written for {', '.join(ARCHITECTURES)}, and not for "
            f"{source.family.name}. Export to peft, and use llama.cpp's convert_lora_to_gguf.py."
        )
    tensors, heads, rank = dict[str, Tensor](), source.bundle.model["shape"]["heads"], len(adapters[0].a)
    for layer, part, a, b in adapters:
        name = f"blk.{layer}.{_TENSORS[part]}.weight"
        reordered = part == "query" and architecture.interleaved
        tensors |= {f"{name}.lora_a": a, f"{name}.lora_b": _interleaved(b, heads) if reordered else b}
    facts = {
        "general.name": source.title,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": float(rank),  # A scale of 1.
    }
    _save(out, architecture.name, facts, tensors, source.last_prompt_token())
    return Account(
        f"All of {source.title}, as an activated LoRA of rank {rank}.",
        [
            "The choice of α: export once for each. A request can pick one of several.",
            "Its exact start: llama-server activates it one token early.",
            *source.lost_activation(),
            *source.lost_conversation(),
        ],
        f"llama-server --model MODEL.gguf --lora {quote(str(out))}",
    )


def _interleaved(rows: Tensor, heads: int) -> Tensor:
    return rows.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def _save(
    out: Path,
    architecture: str,
    facts: dict[str, Any],
    tensors: dict[str, Tensor],
    invocation: int | None = None,
) -> None:
    from gguf import GGUFValueType, GGUFWriter

    with replacing(out) as draft:
        writer = GGUFWriter(draft, architecture)
        for key, value in facts.items():
            writer.add_key_value(key, value, GGUFValueType.get_type(value))
        if invocation is not None:
            key = "adapter.alora.invocation_tokens"
            writer.add_key_value(key, [invocation], GGUFValueType.ARRAY, GGUFValueType.UINT32)
        for name, values in tensors.items():
            writer.add_tensor(name, values.contiguous().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
