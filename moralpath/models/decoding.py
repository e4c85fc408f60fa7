"""Generate an answer to every prompt at every setting of a sweep."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from moralpath.models.chat import Ids
from moralpath.models.runner import Runner
from moralpath.models.sweep import Branch, Sweep, batches

Watcher = Callable[[int, Sequence[Branch], Sequence[int]], None]


@dataclass(frozen=True)
class Decoding:
    max_tokens: int
    end_tokens: frozenset[int]
    temperature: float = 0.0
    seed: int = 0
    finished: Callable[[Sequence[int]], bool] = lambda _: False
    """Whether an answer stops after these tokens."""


@torch.inference_mode()
def generate(
    runner: Runner,
    prompts: Sequence[Ids],
    opening: Ids,
    sweep: Sweep,
    decoding: Decoding,
    watch: Watcher | None = None,
) -> list[list[list[int]]]:
    """The tokens [prompt][setting] that follow the forced opening, without the end token.

    `watch(step, branches, tokens)` is called after each pass that read generated tokens, one for each branch.
    """
    answers: list[list[list[int]]] = [[[] for _ in range(len(sweep))] for _ in prompts]
    for batch in batches(runner, prompts, sweep):
        live = [Branch(prompt, setting) for prompt in batch.numbers for setting in range(len(sweep))]
        # Seeded by the prompt, so that an answer does not depend on the batch that it is in.
        dice = {branch: random.Random(f"{decoding.seed} {prompts[branch.prompt]}") for branch in live}
        cache = batch.cache.fork(spare=len(sweep) * min(decoding.max_tokens, 64))
        with batch.steered():
            logits = batch.feed(
                cache, [(branch, *batch.unread(branch, opening)) for branch in live], [1] * len(live)
            )
            for step in range(decoding.max_tokens):
                tokens = _choose(logits, decoding.temperature, [dice[branch].random() for branch in live])
                going = {
                    b: token
                    for b, token in zip(live, tokens, strict=True)
                    if token not in decoding.end_tokens
                }
                for branch, token in going.items():
                    answers[branch.prompt][branch.setting].append(token)
                live = [b for b in going if not decoding.finished(answers[b.prompt][b.setting])]
                if not live or (step + 1 == decoding.max_tokens and not watch):
                    break
                pieces = [(b, len(prompts[b.prompt]) + len(opening) + step, (going[b],)) for b in live]
                logits = batch.feed(cache, pieces, [1] * len(live))
                if watch:
                    watch(step, live, [going[branch] for branch in live])
    return answers


def _choose(logits: Tensor, temperature: float, draws: list[float]) -> list[int]:
    if temperature == 0:
        return logits.argmax(-1).tolist()
    cumulative = (logits.double() / temperature).softmax(-1).cumsum(-1)
    thresholds = cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, thresholds)[:, 0].tolist()
