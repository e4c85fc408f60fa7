"""Check a loaded model's layout against its own, plain forward pass."""

from collections.abc import Iterator

import torch
from torch import Tensor

from moralpath.edits.binary_control import BinaryControl
from moralpath.engine.capture import head_outputs
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout


def tolerance(dtype: torch.dtype) -> float:
    return 1e-3 if dtype == torch.float32 else 0.1


@torch.inference_mode()
def relative_errors(model: PackedModel, prompt: Ids) -> Iterator[tuple[str, float]]:
    layout, middle = model.plain, len(model.plain.blocks) // 2
    block, batch, seen = layout.blocks[middle], [prompt[: len(prompt) // 2], prompt], list[Tensor]()
    # The whole attention module: any projection in it would rebuild its own output.
    attention = block.layer.get_submodule(layout.family.attention_out.rpartition(".")[0])
    with attention.register_forward_hook(lambda _, __, output: seen.append(output[0][0, -1])):
        expected = _plain_pass(layout, prompt)
    *_, (_, packed) = predictions(model, batch, [[()]] * 2, Sweep())
    yield "a packed batch equals a plain pass", _error(packed[0], expected)
    heads = head_outputs(model, batch)[1, middle].flatten().to(block.output_weight)
    yield "the heads, projected, rebuild the attention's output", _error(block.attention_out(heads), seen[0])
    if "units" in layout.family.offers:
        yield "binary control equals a really masked pass", _binary_control_error(model, prompt, middle)


def _binary_control_error(model: PackedModel, prompt: Ids, layer: int) -> float:
    """Hiding all heads from all units must equal a pass in which the heads are zero."""
    plain, packed, layers = model.plain.blocks[layer], model.layout.blocks[layer], len(model.layout.blocks)
    units: list[Tensor] = []
    with (
        plain.down_proj.register_forward_hook(lambda _, inputs, __: units.append(inputs[0][0, -1])),
        plain.attention_out.register_forward_pre_hook(lambda _, inputs: (torch.zeros_like(inputs[0]),)),
    ):
        _plain_pass(model.plain, prompt)
    shared = (torch.arange(layers) == layer)[:, None].expand(-1, model.layout.heads)
    control = BinaryControl(shared, torch.ones(2, layers, len(units[0]), dtype=torch.bool))
    with packed.down_proj.register_forward_hook(lambda _, inputs, __: units.append(inputs[0][0, -1])):
        list(predictions(model, [prompt], [[()]], Sweep.over(control, [(1, 0)])))
    return _error(units[-1], units[0])


def _plain_pass(layout: Layout, prompt: Ids) -> Tensor:
    ids = torch.tensor([prompt], device=layout.device)
    return layout.model(input_ids=ids, use_cache=False).logits[0, -1].float().log_softmax(-1)


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-12))
