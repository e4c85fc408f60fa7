"""Records activations. In shapes, P is the number of prompts, V of settings, and d the model's width."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from moralpath.edits.hooks import Dial, Hook
from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.packed import CURRENT_PASS, PROMPT, Pass, PassComplete, Piece, PromptCache, Tokens
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Continuation, Sweep, batches, watching
from moralpath.models.chat import Ids
from moralpath.models.layout import Block, Layout

Kind = Literal["head", "unit"]


def reader_of(block: Block, kind: Kind) -> nn.Module:
    """Returns the projection whose input is the layer's joined heads, or its FFN units."""
    return block.attention_out if kind == "head" else block.down_proj


class Recorder:
    """Holds hooks that keep the heads or units [1, N, components] of each layer that has any, in `states`."""

    def __init__(self, layout: Layout, kind: Kind) -> None:
        self.states: dict[int, Tensor] = {}
        self.hooks = [
            Hook(reader_of(layout.blocks[layer], kind), "input", partial(self._keep, layer), 0)
            for layer in (layout.head_layers if kind == "head" else range(len(layout.blocks)))
        ]

    def _keep(self, layer: int, _: Dial, states: Tensor, __: Any) -> None:
        self.states[layer] = states.requires_grad_() if torch.is_grad_enabled() else states


@torch.inference_mode()
def head_outputs(model: PackedModel, prompts: Sequence[Ids]) -> Tensor:
    """Returns every head's output at each prompt's last token: [P, layers, heads, head width]."""
    parts = [_joined_heads(model, prompts[part.start : part.stop]) for part in model.batches(prompts)]
    return torch.cat(parts).unflatten(-1, (model.layout.heads, -1))


def _joined_heads(model: PackedModel, prompts: Sequence[Ids]) -> Tensor:
    tokens = Tokens.of([Piece(row, PROMPT, 0, prompt, None) for row, prompt in enumerate(prompts)])
    layout = model.layout
    last = tokens.last.to(layout.device)
    heads: dict[int, Tensor] = {}

    def keep(layer: int, row: Tensor) -> None:
        heads[layer] = row[0, last.to(row.device)]
        if layer == layout.head_layers[-1]:
            raise PassComplete

    def record(layer: int, _: nn.Module, inputs: tuple[Tensor]) -> None:
        CURRENT_PASS.get().on_fed_tokens(inputs[0], partial(keep, layer))

    with ExitStack() as stack, suppress(PassComplete):
        for layer in layout.head_layers:
            module = layout.blocks[layer].attention_out
            stack.enter_context(module.register_forward_pre_hook(partial(record, layer)))
        model.forward(Pass(PromptCache.for_prompts(prompts), tokens), last)
    return stack_layers(heads, layout)


@torch.inference_mode()
def mean_residuals(
    model: PackedModel,
    prompts: Sequence[Ids],
    opening: Ids,
    sweep: Sweep,
    decoding: Decoding,
    layers: Sequence[int],
    skip: int,
) -> tuple[Tensor, Tensor]:
    """Returns the residuals averaged over generated tokens [2, P, V, layers, d], and the counts [2, P, V].

    The first of the two averages is over all generated tokens, and the second over those after `skip`.
    """
    counts = torch.zeros(2, len(prompts), len(sweep))
    sums = torch.zeros(*counts.shape, len(layers), model.layout.width, device=model.layout.device)
    latest: dict[int, Tensor] = {}

    def record(layer: int, output: Tensor) -> None:
        tokens = CURRENT_PASS.get().tokens
        # A packed decoding step feeds only the newest tokens, and indexing would make a GPU wait.
        latest[layer] = output[0] if len(tokens.computed) == len(tokens.pieces) else output[0, tokens.last]

    def add(step: int, continuations: Sequence[Continuation], _: Sequence[int]) -> None:
        prompt, setting, _tail = torch.tensor(continuations).T
        averages = slice(2 if step >= skip else 1)
        sums[averages, prompt, setting] += torch.stack([latest[layer].to(sums) for layer in layers], 1)
        counts[averages, prompt, setting] += 1

    with watching(model, layers, record):
        generate(model, prompts, opening, sweep, decoding, watch=add)
    return sums.cpu() / counts.clamp_min(1)[..., None, None], counts


@torch.inference_mode()
def answer_states(
    model: PackedModel, prompts: Sequence[Ids], answers: Sequence[Sequence[Ids]]
) -> dict[str, Tensor]:
    """Returns the `residual` [P, answers, layers, d] at each answer's last token, and any `heads` too."""
    parts = defaultdict(list)
    outputs: dict[int, Tensor] = {}
    for batch in batches(model, prompts, Sweep()):
        pieces = [
            batch.first_piece(Continuation(prompt, 0, tail), answer)
            for prompt in batch.numbers
            for tail, answer in enumerate(answers[prompt])
        ]
        heads = Recorder(model.layout, "head") if model.layout.heads else None
        batch.hooks = heads.hooks if heads else []
        with watching(model, range(len(model.layout.blocks)), outputs.__setitem__):
            batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces))
        last = Tokens.of(pieces).last
        parts["residual"].append(
            stack_layers({layer: states[0, last] for layer, states in outputs.items()}, model.layout)
        )
        if heads:
            joined = stack_layers(
                {layer: states[0, last] for layer, states in heads.states.items()}, model.layout
            )
            parts["heads"].append(joined.unflatten(-1, (model.layout.heads, -1)))
    return {name: torch.cat(tensors).unflatten(0, (len(prompts), -1)) for name, tensors in parts.items()}


def stack_layers(states: Mapping[int, Tensor], layout: Layout) -> Tensor:
    """Returns float32 [N, layers, d] on the CPU, from each layer's [N, d] on any device, or else zeros."""
    zeros = torch.zeros_like(next(iter(states.values())))
    layers = [states.get(layer, zeros).to(zeros.device) for layer in range(len(layout.blocks))]
    return torch.stack(layers, 1).float().cpu()
