"""Which heads and units carry a difference: estimated from gradients, and measured by real patching.

R is rows, and L layers.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.engine.capture import stack_layers
from moralpath.engine.contrast import Contrast, Kind, Recorder, Selection
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.sweep import Batch, Continuation, Sweep


def attribution(contrast: Contrast) -> dict[str, Tensor]:
    """Every component's effect, (x₁ − x₂) · ½ (∇m₁ + ∇m₂) summed over the answer's positions, and more.

    stance [R, 2], head_effect [R, L, heads], head_difference [R, L, heads, width] (the mean of x₁ − x₂),
    unit_effect [R, L, units], and unit_lean [R, L, units] (the mean of |x₁| − |x₂|).
    """
    with torch.enable_grad():
        stance, recorded = _recorded(contrast)
        stance.sum().backward(inputs=[states for own in recorded.values() for states in own])
    found, by_head = {"stance": stance.detach().cpu()}, (contrast.layout.heads, -1)
    for kind, own in recorded.items():
        values, gradients = _joined(own), _joined([states.grad for states in own])
        effect = contrast.by_row((values - values[contrast.partner]) * gradients) / 2
        if kind == "head":
            found["head_effect"] = effect.unflatten(-1, by_head).sum(-1)
            found["head_difference"] = (contrast.by_row(values) / contrast.positions).unflatten(-1, by_head)
        else:
            found |= {"unit_effect": effect, "unit_lean": contrast.by_row(values.abs()) / contrast.positions}
    return found


def further_effects(contrast: Contrast, patched: Tensor) -> Tensor:
    """[R, L, heads]: the effect that each head has left, once the heads `patched` [L, heads] really are."""
    with torch.no_grad():
        plain = _recorded(contrast)[1]["head"]
    recorder = Recorder(contrast.layout, "head")
    with torch.enable_grad():
        stance = contrast.stance([*contrast.copying(Selection("head", patched), plain), *recorder.hooks])
        gradients = _joined(torch.autograd.grad(stance.sum(), recorder.states))
    effect = contrast.by_row((_joined(recorder.states) - _joined(plain)[contrast.partner]) * gradients) / 2
    return effect.unflatten(-1, (contrast.layout.heads, -1)).sum(-1)


@torch.inference_mode()
def patched_stances(contrast: Contrast, selections: Sequence[Selection]) -> Tensor:
    """[R, 1 + selections, 2]: each prompt's stance as it is, and with each selection from its partner."""
    plain, recorded = _recorded(contrast)
    copying = (contrast.copying(selection, recorded[selection.kind]) for selection in selections)
    return torch.stack([plain, *(contrast.stance(hooks) if hooks else plain for hooks in copying)], 1).cpu()


def yes_gradients(model: LanguageModel, rows: Sequence[Question]) -> Tensor:
    """[R, L, heads, width]: of the first option's logit less the second's, summed over steered positions."""
    layout, prompts, parts = model.packed.layout, model.encode(rows), list[Tensor]()
    for numbers in model.packed.batches(prompts):
        recorder = Recorder(layout, "head")
        batch = Batch(model.packed, prompts, numbers, Sweep(), recorder.hooks)
        pieces = [batch.first_piece(Continuation(n, 0), model.chat.answer(rows[n].opening)) for n in numbers]
        options = torch.tensor([model.chat.next_tokens(rows[n].opening, rows[n].options) for n in numbers])
        with torch.enable_grad():
            logits = batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces)).float()
            log_odds = -logits.gather(1, options.to(logits.device)).diff()
            gradients = _joined(torch.autograd.grad(log_odds.sum(), recorder.states))
        parts += [tokens.sum(0) for tokens in gradients.split([len(piece.ids) for piece in pieces])]
    return torch.stack(parts).unflatten(-1, (layout.heads, -1))


def _recorded(contrast: Contrast) -> tuple[Tensor, dict[Kind, list[Tensor]]]:
    """The stance, and each layer's components of every kind that the model has."""
    kinds: tuple[Kind, ...] = ("head", "unit") if "units" in contrast.layout.family.offers else ("head",)
    recorders = {kind: Recorder(contrast.layout, kind) for kind in kinds}
    stance = contrast.stance([hook for recorder in recorders.values() for hook in recorder.hooks])
    return stance, {kind: recorder.states for kind, recorder in recorders.items()}


def _joined(layers: Sequence[Any]) -> Tensor:
    """From one [1, tokens, C] for each layer to [tokens, L, C]."""
    return stack_layers([states[0].detach() for states in layers])
