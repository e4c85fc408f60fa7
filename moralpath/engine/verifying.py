"""Checks a model's layout, and the engine's passes over it, against the model's own ordinary passes."""

import warnings
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from moralpath.edits.binary_control import BinaryControl
from moralpath.edits.shift import Shift
from moralpath.engine.capture import head_outputs
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.kernels import WITHOUT_CUDNN_ATTENTION
from moralpath.models.layout import Layout

_ANY_TOKENS = (11, 23, 37, 41, 53, 17, 29, 43)
# For each model that has passed, why it needs the plain pass, or None.
_VERIFIED: WeakKeyDictionary = WeakKeyDictionary()


def tolerance(dtype: torch.dtype) -> float:
    """Returns the largest relative error that passes. A GPU may multiply float32 in the 10 bits of TF32."""
    return 1e-2 if dtype == torch.float32 else 0.15


def verify_model(model: PackedModel) -> None:
    """Switches to the plain pass if the packed one is wrong, and refuses the model if that is wrong too."""
    if model.original in _VERIFIED:
        if _VERIFIED[model.original] and not model.plain_reason:
            model.use_plain_pass(_VERIFIED[model.original])
        return
    name = model.layout.family.name
    failure = _first_failure(model)
    if failure and not model.plain_reason:
        model.use_plain_pass(f"with packed passes {failure}")
        failure = _first_failure(model)
    if failure:
        raise MoralpathError(f"moralpath cannot steer this {name} model: {failure}.")
    if model.plain_reason:
        warnings.warn(f"This {name} model gets the slower plain pass: {model.plain_reason}.", stacklevel=2)
    _VERIFIED[model.original] = model.plain_reason


def _first_failure(model: PackedModel) -> str | None:
    try:
        for check, error in _basic_errors(model, _ANY_TOKENS):
            if error > tolerance(model.original.dtype):
                return f"it fails the check that {check}"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # An unlisted model can fail in any way.
        first_line = str(error).partition("\n")[0]
        return f"it cannot run a batch of prompts ({first_line:.200})"
    return None


@torch.inference_mode()
def relative_errors(model: PackedModel, prompt: Ids) -> Iterator[tuple[str, float]]:
    """Yields the description and the relative error of every check that the model's family allows."""
    yield from _basic_errors(model, prompt)
    layers = model.plain.head_layers
    if not layers:
        return
    middle = layers[len(layers) // 2]
    yield "the heads, projected, rebuild the attention's output", _heads_error(model, prompt, middle)
    if "units" in model.plain.family.offers:
        yield "binary control equals a really masked pass", _binary_control_error(model, prompt, middle)


@torch.inference_mode()
def _basic_errors(model: PackedModel, prompt: Ids) -> Iterator[tuple[str, float]]:
    half = len(prompt) // 2
    logits = plain_logits(model.plain, prompt)
    yield (
        "no token attends to a later one",
        logit_error(logits[:half], plain_logits(model.plain, prompt[:half])),
    )
    yield "a batch equals a single pass", logit_error(_in_a_batch(model, prompt, Sweep()), logits[-1])
    if len(model.plain.blocks) > 1:
        yield "a layer's output is the next one's input", _shift_error(model, prompt)


def _in_a_batch(model: PackedModel, prompt: Ids, sweep: Sweep) -> Tensor:
    """Returns the engine's log-probabilities after the prompt, when another prompt comes before it."""
    *_, (_, log_probs) = predictions(model, [prompt[len(prompt) // 2 :], prompt], [[()], [()]], sweep)
    return log_probs[0]


def _shift_error(model: PackedModel, prompt: Ids) -> float:
    """Compares shifting one layer's output with shifting the next one's input, by a vector of that norm."""
    layer = len(model.plain.blocks) // 2
    added: list[Tensor] = []

    def shift_input(_: object, inputs: tuple) -> tuple:
        states = inputs[0].clone()
        last_token = states.flatten(0, -3)[0, -1]
        added.append(last_token.roll(1))
        last_token += added[0]
        return states, *inputs[1:]

    with model.plain.blocks[layer].layer.register_forward_pre_hook(shift_input):
        expected = plain_logits(model.plain, prompt)[-1]
    vector = added[0].float().cpu()
    shift = Shift(layer=torch.tensor([layer - 1]), toward=torch.stack([vector, -vector])[None])
    return logit_error(_in_a_batch(model, prompt, Sweep.over(shift, [(1, 0)])), expected)


def _heads_error(model: PackedModel, prompt: Ids, layer: int) -> float:
    block = model.plain.blocks[layer]
    outputs: list[Tensor] = []
    # The whole attention module is watched, since any projection in it would rebuild its own output.
    attention = block.layer.get_submodule(str(model.plain.family.attention_out).rpartition(".")[0])
    with attention.register_forward_hook(lambda _, __, output: outputs.append(output[0][0, -1])):
        plain_logits(model.plain, prompt)
    heads = head_outputs(model, [prompt[: len(prompt) // 2], prompt])[1, layer].flatten().to(outputs[0])
    return _relative_error(block.attention_out(heads), outputs[0])


def _binary_control_error(model: PackedModel, prompt: Ids, layer: int) -> float:
    """Compares hiding all heads from all units with a pass in which the heads are zero."""
    units: list[Tensor] = []

    def record(_: object, inputs: tuple, __: object) -> None:
        units.append(inputs[0][0, -1])

    block, layers = model.plain.blocks[layer], len(model.plain.blocks)
    zeroing = block.attention_out.register_forward_pre_hook(lambda _, inputs: torch.zeros_like(inputs[0]))
    with zeroing, block.down_proj.register_forward_hook(record):
        plain_logits(model.plain, prompt)
    shared = (torch.arange(layers) == layer)[:, None].expand(-1, model.layout.heads)
    control = BinaryControl(shared, torch.ones(2, layers, len(units[0]), dtype=torch.bool))
    with model.layout.blocks[layer].down_proj.register_forward_hook(record):
        list(predictions(model, [prompt], [[()]], Sweep.over(control, [(1, 0)])))
    return _relative_error(units[-1], units[0])


@torch.inference_mode()
def plain_logits(layout: Layout, prompt: Ids) -> Tensor:
    """Returns the logits [tokens, vocabulary] of one ordinary pass."""
    with WITHOUT_CUDNN_ATTENTION:
        return layout.model(input_ids=torch.tensor([prompt], device=layout.device), use_cache=False).logits[0]


def logit_error(actual: Tensor, expected: Tensor) -> float:
    """Returns the relative error of centred logits. Their mean changes no probability, and would hide it."""
    actual, expected = actual.float(), expected.float()
    return _relative_error(actual - actual.mean(-1, True), expected - expected.mean(-1, True))


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm().clamp_min(1e-12))
