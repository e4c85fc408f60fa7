"""Check a loaded model's layout against its own, plain forward pass."""

from collections.abc import Iterator

import torch
from torch import Tensor

from moralpath.models.capture import head_outputs
from moralpath.models.chat import Ids
from moralpath.models.gating import Gate
from moralpath.models.runner import Runner
from moralpath.models.sweep import Sweep, predictions


def tolerance(dtype: torch.dtype) -> float:
    return 1e-3 if dtype == torch.float32 else 0.1


@torch.inference_mode()
def relative_errors(runner: Runner, prompt: Ids) -> Iterator[tuple[str, float]]:
    layout, middle = runner.layout, len(runner.layout.blocks) // 2
    block, ids = layout.blocks[middle], torch.tensor([prompt], device=layout.device)
    batch, seen = [prompt[: len(prompt) // 2], prompt], dict[str, Tensor]()

    def plain_pass() -> Tensor:
        return layout.model(input_ids=ids, use_cache=False).logits[0, -1].float().log_softmax(-1)

    # The whole attention module: any projection in it would rebuild its own output.
    attention = block.layer.get_submodule(layout.family.attention_out.rpartition(".")[0])
    with attention.register_forward_hook(lambda _, __, output: seen.update(attention=output[0][0, -1])):
        expected = plain_pass()
    *_, (_, packed) = predictions(runner, batch, [[()]] * 2, Sweep())
    yield "a packed batch equals a plain pass", _error(packed[0], expected)

    heads = head_outputs(runner, batch)[1, middle].flatten().to(block.output_weight)
    yield (
        "the heads, projected, rebuild the attention's output",
        _error(block.attention_out(heads), seen["attention"]),
    )

    # Gating all heads from all units must equal a pass in which the heads are zero.
    with block.down.register_forward_hook(lambda _, inputs, __: seen.update(ffn=inputs[0][0, -1])):
        with block.attention_out.register_forward_pre_hook(lambda _, inputs: (torch.zeros_like(inputs[0]),)):
            plain_pass()
        masked = seen["ffn"]
        shared = (torch.arange(len(layout.blocks)) == middle)[:, None].expand(-1, layout.heads)
        gate = Gate(shared, torch.ones(2, len(layout.blocks), len(masked), dtype=torch.bool))
        list(predictions(runner, [prompt], [[()]], Sweep(gate, stance=torch.ones(1))))
    yield "gating equals a really masked pass", _error(seen["ffn"], masked)


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-12))
