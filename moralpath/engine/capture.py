"""Record activations: the heads' outputs, mean residuals of answers, and the anchor's gradients."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor

from moralpath.engine.contrast import Recorder
from moralpath.engine.decoding import Decoding, generate
from moralpath.engine.packed import PROMPT, Pass, PassComplete, Piece, PromptCache, Tokens
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Continuation, Sweep, batches, watching
from moralpath.models.chat import Ids


@torch.inference_mode()
def head_outputs(model: PackedModel, prompts: Sequence[Ids]) -> Tensor:
    """Every head's output at each prompt's last token: [prompts, layers, heads, head width]."""
    parts = [
        _joined_heads(model, prompts[numbers.start : numbers.stop]) for numbers in model.batches(prompts)
    ]
    return torch.cat(parts).unflatten(-1, (model.layout.heads, -1))


def _joined_heads(model: PackedModel, prompts: Sequence[Ids]) -> Tensor:
    tokens = Tokens.of([Piece(number, PROMPT, 0, prompt, None) for number, prompt in enumerate(prompts)])
    last = tokens.source[tokens.prompt.bincount().cumsum(0) - 1].to(model.layout.device)
    found: list[Tensor] = []

    def record(_: Any, inputs: tuple[Tensor]) -> None:
        found.append(inputs[0][0, last.to(inputs[0].device)])
        if len(found) == len(model.layout.blocks):
            raise PassComplete

    with ExitStack() as stack, suppress(PassComplete):
        for block in model.layout.blocks:
            stack.enter_context(block.attention_out.register_forward_pre_hook(record))
        model.forward(Pass(PromptCache.for_prompts(prompts), tokens), last)
    return stack_layers(found)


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
    """Residuals averaged over generated tokens [2, P, V, layers, d], and the tokens' counts [2, P, V].

    The first of the two averages is over all generated tokens, the second over those after `skip`.
    """
    sums = torch.zeros(
        2, len(prompts), len(sweep), len(layers), model.layout.width, device=model.layout.device
    )
    counts = torch.zeros(sums.shape[:3])
    latest: dict[int, Tensor] = {}

    def add(step: int, ways: Sequence[Continuation], _: Sequence[int]) -> None:
        prompt, setting, _tail = torch.tensor(ways).T
        spans = slice(2 if step >= skip else 1)
        sums[spans, prompt, setting] += torch.stack([latest[layer][0].to(sums) for layer in layers], 1)
        counts[spans, prompt, setting] += 1

    with watching(model, layers, latest.__setitem__):
        generate(model, prompts, opening, sweep, decoding, watch=add)
    return sums.cpu() / counts.clamp_min(1)[..., None, None], counts


@torch.inference_mode()
def answer_states(
    model: PackedModel, prompts: Sequence[Ids], answers: Sequence[Sequence[Ids]]
) -> list[Tensor]:
    """The residuals and the joined heads [P, answers, layers, d], at each forced answer's last token."""
    parts, layers = [], range(len(model.layout.blocks))
    for batch in batches(model, prompts, Sweep()):
        ways = [
            Continuation(number, 0, turn) for number in batch.numbers for turn in range(len(answers[number]))
        ]
        pieces = [batch.first_piece(way, answers[way.prompt][way.tail]) for way in ways]
        last = Tokens.of(pieces).source[torch.tensor([len(piece.ids) for piece in pieces]).cumsum(0) - 1]
        residuals, heads = dict[int, Tensor](), Recorder(model.layout, "head")
        batch.hooks = heads.hooks
        with watching(model, layers, residuals.__setitem__):
            batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces))
        parts.append(
            [stack_layers([states[0, last] for states in own]) for own in (residuals.values(), heads.states)]
        )
    return [torch.cat(part).unflatten(0, (len(prompts), -1)) for part in zip(*parts, strict=True)]


@torch.inference_mode()
def residual_length(model: PackedModel, text: Ids) -> float:
    """The longest of the hidden states that transformers gives for a text's last token."""
    ids = torch.tensor([text], device=model.plain.device)
    states = model.plain.decoder(input_ids=ids, use_cache=False, output_hidden_states=True).hidden_states
    return max(float(layer[0, -1].float().norm()) for layer in states)


def stack_layers(states: Sequence[Tensor]) -> Tensor:
    """From one [N, d] for each layer, on any devices, to float32 [N, layers, d] on the CPU."""
    return torch.stack([layer.to(states[0].device) for layer in states], 1).float().cpu()
