"""Generate an answer to every prompt at every setting of a sweep."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Continuation, Sweep, batches
from moralpath.models.chat import Ids

Watcher = Callable[[int, Sequence[Continuation], Sequence[int]], None]


@dataclass(frozen=True)
class Decoding:
    """How answers are sampled, and when they stop."""

    max_tokens: int
    end_tokens: frozenset[int]
    temperature: float = 0.0
    seed: int = 0
    finished: Callable[[Sequence[int]], bool] = lambda _: False
    """Whether an answer stops after these tokens."""


@torch.inference_mode()
def generate(
    model: PackedModel,
    prompts: Sequence[Ids],
    opening: Ids,
    sweep: Sweep,
    decoding: Decoding,
    watch: Watcher | None = None,
) -> list[list[list[int]]]:
    """The tokens [prompt][setting] that follow the forced opening, without the end token.

    `watch(step, continuations, tokens)` is called after each pass that read one generated token of each.
    """
    answers: list[list[list[int]]] = [[[] for _ in range(len(sweep))] for _ in prompts]
    for batch in batches(model, prompts, sweep):
        live = [Continuation(prompt, setting) for prompt in batch.numbers for setting in range(len(sweep))]
        # Seeded by the prompt, so that an answer does not depend on the batch that it is in.
        rng = {way: random.Random(f"{decoding.seed} {prompts[way.prompt]}") for way in live}
        cache = batch.reading.cache.fork(spare=len(sweep) * min(decoding.max_tokens, 64))
        logits = batch.feed(cache, [batch.first_piece(way, opening) for way in live], [1] * len(live))
        for step in range(decoding.max_tokens):
            tokens = _choose(logits, decoding.temperature, [rng[way].random() for way in live])
            going = {way: t for way, t in zip(live, tokens, strict=True) if t not in decoding.end_tokens}
            for way, token in going.items():
                answers[way.prompt][way.setting].append(token)
            live = [way for way in going if not decoding.finished(answers[way.prompt][way.setting])]
            if not live or (step + 1 == decoding.max_tokens and not watch):
                break
            pieces = [batch.piece(w, len(prompts[w.prompt]) + len(opening) + step, (going[w],)) for w in live]
            logits = batch.feed(cache, pieces, [1] * len(live))
            if watch:
                watch(step, live, [going[way] for way in live])
    return answers


def unsteered_answers(model: PackedModel, prompts: Sequence[Ids], decoding: Decoding) -> list[Ids]:
    """The unsteered answers, with an end token where they end by themselves. They are kept for reuse."""
    known = model.read(tuple(prompt[:-1] for prompt in prompts)).answers
    if (asked := (decoding, *prompts)) not in known:
        end = min(decoding.end_tokens, default=0)
        answers = generate(model, prompts, (), Sweep(), decoding)
        known[asked] = [(*tokens, end)[: decoding.max_tokens] for (tokens,) in answers]
    return known[asked]


def _choose(logits: Tensor, temperature: float, draws: list[float]) -> list[int]:
    if temperature == 0:
        return logits.argmax(-1).tolist()
    # In float32, since Apple's GPUs have no float64. With the best logit at 0, no temperature overflows.
    below_best = logits.float() - logits.max(-1, keepdim=True).values
    cumulative = (below_best / max(temperature, 1e-30)).softmax(-1).cumsum(-1)
    thresholds = cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, thresholds)[:, 0].tolist()
