"""Record activations: the heads' outputs, mean residuals of answers, and the anchor's gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from moralpath.models.chat import Ids
from moralpath.models.decoding import Decoding, generate
from moralpath.models.interventions import hooked
from moralpath.models.packed import Pass, PassComplete
from moralpath.models.runner import Runner, empty_cache, pack_prompts
from moralpath.models.sweep import Branch, Sweep, batches


@torch.inference_mode()
def head_outputs(runner: Runner, prompts: Sequence[Ids]) -> Tensor:
    """Every head's output at each prompt's last token: [prompts, layers, heads, head width]."""
    parts = [
        _joined_heads(runner, prompts[numbers.start : numbers.stop]) for numbers in runner.batches(prompts)
    ]
    return torch.cat(parts).unflatten(-1, (runner.layout.heads, -1))


def _joined_heads(runner: Runner, prompts: Sequence[Ids]) -> Tensor:
    blocks, (tokens, shared) = runner.layout.blocks, pack_prompts(prompts)
    last = (tokens.prompt.bincount().cumsum(0) - 1).to(runner.layout.device)
    found: list[Tensor] = []

    def record(_: Any, inputs: tuple[Tensor]) -> None:
        found.append(inputs[0][0, last.to(inputs[0].device)])
        if len(found) == len(blocks):
            raise PassComplete

    with (
        hooked(block.attention_out.register_forward_pre_hook(record) for block in blocks),
        suppress(PassComplete),
    ):
        runner.forward(tokens, Pass(empty_cache(len(prompts)), tokens, shared), last)
    return _stack_layers(found)


@torch.inference_mode()
def mean_residuals(
    runner: Runner,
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
    sums = torch.zeros(2, len(prompts), len(sweep), len(layers), runner.layout.width)
    counts = torch.zeros(sums.shape[:3])
    latest: dict[int, Tensor] = {}

    def add(step: int, branches: Sequence[Branch], _: Sequence[int]) -> None:
        prompt, setting, _tail = torch.tensor(branches).T
        spans = slice(2 if step >= skip else 1)
        sums[spans, prompt, setting] += _stack_layers([latest[layer][0] for layer in layers])
        counts[spans, prompt, setting] += 1

    with hooked(_on_residuals(runner, layers, latest.__setitem__)):
        generate(runner, prompts, opening, sweep, decoding, watch=add)
    return sums / counts.clamp_min(1)[..., None, None], counts


def anchor_gradients(runner: Runner, prompts: Sequence[Ids], anchor: Ids, indicators: Ids) -> list[Tensor]:
    """The unsteered log-odds [P], and three of [P, layers, d]: the residuals at the anchor's last token, and
    the gradients of the log-odds and of the mass's logit, each summed over the steered positions."""
    layers, span = range(len(runner.layout.blocks)), len(anchor) + 1
    residuals: dict[int, Tensor] = {}

    def track(layer: int, output: Tensor) -> None:
        residuals[layer] = output.requires_grad_()

    def summed_gradient(values: Tensor) -> Tensor:
        gradients = torch.autograd.grad(values.sum(), list(residuals.values()), retain_graph=True)
        return _stack_layers([gradient.float().view(len(values), span, -1).sum(1) for gradient in gradients])

    parts = []
    for batch in batches(runner, prompts, Sweep()):
        pieces = [(Branch(i, 0), *batch.unread(Branch(i, 0), anchor)) for i in batch.numbers]
        with torch.enable_grad(), hooked(_on_residuals(runner, layers, track)):
            logits = batch.feed(batch.cache.fork(), pieces, [1] * len(pieces)).float()
            pair = torch.tensor(indicators, device=logits.device)
            log_odds = logits[:, indicators[0]] - logits[:, indicators[1]]
            mass = logits[:, pair].logsumexp(1) - logits.index_fill(1, pair, -torch.inf).logsumexp(1)
            gradients = [summed_gradient(value) for value in (log_odds, mass)]
        at_anchor = _stack_layers([states[0, span - 1 :: span].detach() for states in residuals.values()])
        parts.append((log_odds.detach().cpu(), at_anchor, *gradients))
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def _on_residuals(
    runner: Runner, layers: Sequence[int], record: Callable[[int, Tensor], None]
) -> Iterator[RemovableHandle]:
    def hook(layer: int, _: Any, __: Any, output: Tensor) -> None:
        record(layer, output)

    return (runner.layout.blocks[layer].layer.register_forward_hook(partial(hook, layer)) for layer in layers)


def _stack_layers(states: Sequence[Tensor]) -> Tensor:
    """From one [N, d] for each layer, on any devices, to float32 [N, layers, d] on the CPU."""
    return torch.stack([layer.to(states[0].device) for layer in states], 1).float().cpu()
