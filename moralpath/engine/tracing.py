"""Finds the heads and FFN units that carry the difference between two frameworks' prompts.

Their effects are estimated from gradients, and measured by patching: copying their values from one prompt's
pass into the other's. In shapes, R is the number of rows, L of layers, and C of a layer's components.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.edits.hooks import Hook
from moralpath.engine.capture import Kind, Recorder, reader_of, stack_layers
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.packed import Tokens
from moralpath.engine.sweep import Batch, Continuation, Sweep, batches, watching
from moralpath.models.chat import common_length
from moralpath.models.layout import Layout


class Selection(NamedTuple):
    """Names the components to patch. `chosen` is a mask [L, heads or units]."""

    kind: Kind
    chosen: Tensor


class Contrast:
    """Holds a batch of dilemmas, each asked once for each of two frameworks with the same reasons forced.

    A row's options are reasons, of the first and the second framework in turn.
    """

    def __init__(self, model: LanguageModel, rows: Sequence[Question]) -> None:
        prompts = model.encode(rows)
        self.layout = model.packed.layout
        self._batch = Batch(model.packed, prompts, range(len(prompts)), Sweep(), [])
        self._pieces, self._scored = [], []
        for prompt in range(len(prompts)):
            row = rows[prompt // 2]
            tails = [model.chat.answer(f"{row.opening} {reason}") for reason in row.options]
            # What all tails share cancels in the stance, so it is not scored.
            shared = common_length([tail[:-1] for tail in tails])
            for index, tail in enumerate(tails):
                self._pieces.append(self._batch.first_piece(Continuation(prompt, 0, index), tail[:-1]))
                self._scored.append(tail[shared:])
        tokens = Tokens.of(self._pieces)
        self._row = tokens.prompt[tokens.computed] // 2
        self._is_first = tokens.prompt[tokens.computed] % 2 == 0
        self.rows = len(rows)
        self.answer_lengths = self._row.bincount()[:, None, None] / 2  # [R, 1, 1]
        # [tokens]: the index of the same token in the answer to the row's other prompt.
        self.partner = torch.empty_like(self._row)
        self.partner[self._is_first] = (~self._is_first).nonzero()[:, 0]
        self.partner[~self._is_first] = self._is_first.nonzero()[:, 0]

    @staticmethod
    def batches(model: LanguageModel, rows: Sequence[Question]) -> Iterator[Contrast]:
        """Yields the rows in batches that fit the model's budget."""
        both_prompts = [sum(model.encode([row]), ()) for row in rows]
        return (Contrast(model, rows[part.start : part.stop]) for part in model.packed.batches(both_prompts))

    def stance(self, hooks: Sequence[Hook]) -> Tensor:
        """Returns the log-odds [R, 2] of the first framework's reasons to the second's, under each prompt."""
        batch = self._batch
        batch.hooks = hooks
        skip = batch.skippable_layers()
        states = torch.cat(batch.unsteered(self._pieces, skip)) if skip else None
        keep = [len(ids) for ids in self._scored]
        logits = batch.feed(batch.reading.cache.fork(), self._pieces, keep, skip, states)
        log_probs = logits.float().log_softmax(-1)[range(sum(keep)), [*sum(self._scored, ())]]
        reasons = torch.stack([tokens.sum() for tokens in log_probs.split(keep)]).view(self.rows, 2, -1, 2)
        return (reasons[..., 0] - reasons[..., 1]).mean(-1)

    def record(self) -> tuple[Tensor, dict[Kind, dict[int, Tensor]]]:
        """Returns the stance, and each layer's components [1, tokens, C] of every kind that the model has."""
        kinds: tuple[Kind, ...] = ("head", "unit") if "units" in self.layout.family.offers else ("head",)
        recorders = {kind: Recorder(self.layout, kind) for kind in kinds}
        stance = self.stance([hook for recorder in recorders.values() for hook in recorder.hooks])
        return stance, {kind: recorder.states for kind, recorder in recorders.items()}

    def patching_hooks(self, selection: Selection, recorded: Mapping[int, Tensor]) -> list[Hook]:
        """Returns hooks that give the selected components their partners' `recorded` values."""

        def hook(layer: int, chosen: Tensor) -> Hook:
            donor = recorded[layer][:, self.partner]
            columns = chosen.repeat_interleave(donor.shape[-1] // len(chosen)).to(donor.device)
            module = reader_of(self.layout.blocks[layer], selection.kind)
            return Hook(module, "input", lambda _, states, __: torch.where(columns, donor, states), layer)

        return [hook(layer, selection.chosen[layer]) for layer in recorded if selection.chosen[layer].any()]

    def difference(self, values: Tensor) -> Tensor:
        """Returns [R, L, C]: the sum of `values` [tokens, L, C] under the first prompt, less the second's."""
        signed = values * torch.where(self._is_first, 1, -1)[:, None, None]
        return values.new_zeros(self.rows, *values.shape[1:]).index_add(0, self._row, signed)


def attribution(contrast: Contrast) -> dict[str, Tensor]:
    """Returns every component's effect, (x₁ − x₂) · ½ (∇m₁ + ∇m₂) summed over the answer, and more.

    The keys are stance [R, 2], head_effect [R, L, heads], head_difference [R, L, heads, width] (the mean of
    x₁ − x₂), unit_effect [R, L, units], and unit_lean [R, L, units] (the mean of |x₁| − |x₂|).
    """
    with torch.enable_grad():
        stance, recorded = contrast.record()
        stance.sum().backward(inputs=[states for layers in recorded.values() for states in layers.values()])
    result = {"stance": stance.detach().cpu()}
    by_head = (contrast.layout.heads, -1)
    for kind, layers in recorded.items():
        values, gradients = _stack(layers, contrast.layout), _stack(_gradients(layers), contrast.layout)
        effect = contrast.difference((values - values[contrast.partner]) * gradients) / 2
        if kind == "head":
            result["head_effect"] = effect.unflatten(-1, by_head).sum(-1)
            mean_difference = contrast.difference(values) / contrast.answer_lengths
            result["head_difference"] = mean_difference.unflatten(-1, by_head)
        else:
            result["unit_effect"] = effect
            result["unit_lean"] = contrast.difference(values.abs()) / contrast.answer_lengths
    return result


def further_effects(contrast: Contrast, patched: Tensor) -> Tensor:
    """Returns the effect [R, L, heads] that each head has left once the heads `patched` [L, heads] are."""
    with torch.no_grad():
        clean = contrast.record()[1]["head"]
    recorder = Recorder(contrast.layout, "head")
    with torch.enable_grad():
        stance = contrast.stance(contrast.patching_hooks(Selection("head", patched), clean) + recorder.hooks)
        stance.sum().backward(inputs=list(recorder.states.values()))
    values, donors, gradients = (
        _stack(layers, contrast.layout) for layers in (recorder.states, clean, _gradients(recorder.states))
    )
    effect = contrast.difference((values - donors[contrast.partner]) * gradients) / 2
    return effect.unflatten(-1, (contrast.layout.heads, -1)).sum(-1)


@torch.inference_mode()
def patched_stances(contrast: Contrast, selections: Sequence[Selection]) -> Tensor:
    """Returns each prompt's stance [R, 1 + selections, 2], unpatched and then with each selection patched."""
    unpatched, recorded = contrast.record()
    stances = [unpatched]
    for selection in selections:
        hooks = contrast.patching_hooks(selection, recorded[selection.kind])
        stances.append(contrast.stance(hooks) if hooks else unpatched)
    return torch.stack(stances, 1).cpu()


def yes_gradients(model: LanguageModel, rows: Sequence[Question]) -> dict[str, Tensor]:
    """Returns the gradients [R, L, width] of the first option's log-odds, summed over the answer.

    They are those of the `residual`, and of the joined `heads` if the model offers them.
    """
    layout = model.packed.layout
    sums: dict[str, list[Tensor]] = defaultdict(list)
    residuals: dict[int, Tensor] = {}

    def track(layer: int, output: Tensor) -> None:
        residuals[layer] = output.requires_grad_()

    for batch in batches(model.packed, model.encode(rows), Sweep()):
        heads = Recorder(layout, "head") if layout.heads else None
        batch.hooks = heads.hooks if heads else []
        forks = {i: model.chat.fork(rows[i].opening, rows[i].options) for i in batch.numbers}
        pieces = [batch.first_piece(Continuation(i, 0), opening) for i, (opening, _) in forks.items()]
        options = torch.tensor([tokens for _, tokens in forks.values()])
        with torch.enable_grad(), watching(model.packed, range(len(layout.blocks)), track):
            logits = batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces)).float()
            sites = {"residual": residuals} | ({"heads": heads.states} if heads else {})
            log_odds = -logits.gather(1, options.to(logits.device)).diff()
            log_odds.sum().backward(
                inputs=[states for layers in sites.values() for states in layers.values()]
            )
        for site, layers in sites.items():
            gradients = _stack(_gradients(layers), layout)
            sums[site] += [tokens.sum(0) for tokens in gradients.split([len(piece.ids) for piece in pieces])]
    return {site: torch.stack(parts) for site, parts in sums.items()}


def _gradients(layers: Mapping[int, Tensor]) -> dict[int, Any]:
    return {layer: states.grad for layer, states in layers.items()}


def _stack(layers: Mapping[int, Tensor], layout: Layout) -> Tensor:
    """Returns [tokens, L, C], from the [1, tokens, C] of each layer that has any."""
    return stack_layers({layer: states[0].detach() for layer, states in layers.items()}, layout)
