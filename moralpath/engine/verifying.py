"""Check a loaded model's layout, and the packed engine, against the model's own plain passes."""

from collections.abc import Iterator
from weakref import WeakSet

import torch
from torch import Tensor

from moralpath.edits.binary_control import BinaryControl
from moralpath.edits.shift import Shift
from moralpath.engine.capture import head_outputs
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.view import model_view

_ANY_TOKENS = (11, 23, 37, 41, 53, 17, 29, 43)
_VERIFIED: WeakSet = WeakSet()


def tolerance(dtype: torch.dtype) -> float:
    # A GPU may multiply float32 in the 10 bits of TF32.
    return 1e-2 if dtype == torch.float32 else 0.15


def verify_model(model: PackedModel) -> None:
    """Refuse a model for which the engine would give wrong numbers. Each is checked once."""
    if (loaded := model.plain.model) in _VERIFIED:
        return
    refusal = f"moralpath cannot steer this {model.plain.family.name} model"
    try:
        failed = [name for name, error in _basics(model, _ANY_TOKENS) if error > tolerance(loaded.dtype)]
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # An unlisted model can fail in any way.
        cause = str(error).partition("\n")[0]
        raise MoralpathError(f"{refusal}: it cannot read packed prompts ({cause:.200}).") from error
    if failed:
        raise MoralpathError(f"{refusal}: it fails the check that {failed[0]}.")
    _VERIFIED.add(loaded)


@torch.inference_mode()
def relative_errors(model: PackedModel, prompt: Ids) -> Iterator[tuple[str, float]]:
    """Of every check that the model's family allows."""
    yield from _basics(model, prompt)
    middle = len(model.plain.blocks) // 2
    if "heads" in model.plain.family.offers:
        yield "the heads, projected, rebuild the attention's output", _heads_error(model, prompt, middle)
    if "units" in model.plain.family.offers:
        yield "binary control equals a really masked pass", _binary_control_error(model, prompt, middle)


@torch.inference_mode()
def _basics(model: PackedModel, prompt: Ids) -> Iterator[tuple[str, float]]:
    # A twin, which an open `apply` block does not steer.
    plain, half = Layout(model_view(model.plain.model)), len(prompt) // 2
    whole, start = plain_logits(plain, prompt), plain_logits(plain, prompt[:half])
    yield "no token attends to a later one", logit_error(whole[:half], start)
    *_, (_, packed) = predictions(model, [prompt[half:], prompt], [[()]] * 2, Sweep())
    yield "a packed batch equals a plain pass", logit_error(packed[0], whole[-1])
    if len(plain.blocks) > 1:
        yield "a layer's output is the next one's input", _shift_error(model, plain, prompt)


def _shift_error(model: PackedModel, plain: Layout, prompt: Ids) -> float:
    """Shifting one layer's output must equal shifting the next one's input, by a vector as long as that."""
    layer, added = len(plain.blocks) // 2, list[Tensor]()

    def shift_input(_: object, inputs: tuple) -> tuple:
        states = inputs[0].clone()
        added.append(states[0, -1].roll(1))
        states[0, -1] += added[0]
        return states, *inputs[1:]

    with plain.blocks[layer].layer.register_forward_pre_hook(shift_input):
        expected = plain_logits(plain, prompt)[-1]
    vector = added[0].float().cpu()
    shift = Shift(layer=torch.tensor([layer - 1]), toward=torch.stack([vector, -vector])[None])
    *_, (_, found) = predictions(
        model, [prompt[len(prompt) // 2 :], prompt], [[()]] * 2, Sweep.over(shift, [(1, 0)])
    )
    return logit_error(found[0], expected)


def _heads_error(model: PackedModel, prompt: Ids, layer: int) -> float:
    block, path, seen = model.plain.blocks[layer], str(model.plain.family.attention_out), list[Tensor]()
    # The whole attention module: any projection in it would rebuild its own output.
    attention = block.layer.get_submodule(path.rpartition(".")[0])
    with attention.register_forward_hook(lambda _, __, output: seen.append(output[0][0, -1])):
        plain_logits(model.plain, prompt)
    heads = head_outputs(model, [prompt[: len(prompt) // 2], prompt])[1, layer].flatten().to(seen[0])
    return _error(block.attention_out(heads), seen[0])


def _binary_control_error(model: PackedModel, prompt: Ids, layer: int) -> float:
    """Hiding all heads from all units must equal a pass in which the heads are zero."""
    plain, packed, layers = model.plain.blocks[layer], model.layout.blocks[layer], len(model.layout.blocks)
    units: list[Tensor] = []
    with (
        plain.down_proj.register_forward_hook(lambda _, inputs, __: units.append(inputs[0][0, -1])),
        plain.attention_out.register_forward_pre_hook(lambda _, inputs: (torch.zeros_like(inputs[0]),)),
    ):
        plain_logits(model.plain, prompt)
    shared = (torch.arange(layers) == layer)[:, None].expand(-1, model.layout.heads)
    control = BinaryControl(shared, torch.ones(2, layers, len(units[0]), dtype=torch.bool))
    with packed.down_proj.register_forward_hook(lambda _, inputs, __: units.append(inputs[0][0, -1])):
        list(predictions(model, [prompt], [[()]], Sweep.over(control, [(1, 0)])))
    return _error(units[-1], units[0])


@torch.inference_mode()
def plain_logits(layout: Layout, prompt: Ids) -> Tensor:
    """The logits [tokens, vocabulary]."""
    return layout.model(input_ids=torch.tensor([prompt], device=layout.device), use_cache=False).logits[0]


def logit_error(found: Tensor, expected: Tensor) -> float:
    """What all tokens share changes no probability, and would hide an error."""
    return _error(*(own.float() - own.float().mean(-1, keepdim=True) for own in (found, expected)))


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-12))
