"""Generates an answer to every prompt at every setting of a sweep."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Continuation, Sweep, batches
from moralpath.models.chat import Ids


@dataclass(frozen=True)
class Decoding:
    """Says how answers are sampled. One stops at an end token, or once `finished` holds for its tokens."""

    max_tokens: int
    end_tokens: frozenset[int]
    temperature: float = 0.0
    seed: int = 0
    finished: Callable[[Sequence[int]], bool] = lambda _: False


@torch.inference_mode()
def generate(
    model: PackedModel,
    prompts: Sequence[Ids],
    opening: Ids,
    sweep: Sweep,
    decoding: Decoding,
    watch: Callable[[int, Sequence[Continuation], Sequence[int]], None] | None = None,
) -> list[list[list[int]]]:
    """Returns the tokens [prompt][setting] that follow the forced opening, without the end token.

    `watch(step, continuations, tokens)` is called after each pass that read one generated token of each.
    """
    settings = range(len(sweep))
    answers: dict[Continuation, list[int]] = {}
    for batch in batches(model, prompts, sweep):
        active = [Continuation(prompt, setting) for prompt in batch.numbers for setting in settings]
        answers |= {each: [] for each in active}
        # Seeded by the prompt, so that an answer does not depend on the batch that it is in.
        rngs = {each: random.Random(f"{decoding.seed} {prompts[each.prompt]}") for each in active}
        cache = batch.reading.cache.fork(spare=len(sweep) * min(decoding.max_tokens, 64))
        logits = batch.feed(cache, [batch.first_piece(each, opening) for each in active], [1] * len(active))
        for step in range(decoding.max_tokens):
            tokens = _choose(logits, decoding.temperature, [rngs[each].random() for each in active])
            for continuation, token in zip(active, tokens, strict=True):
                if token not in decoding.end_tokens:
                    answers[continuation].append(token)
            active = [each for each in active if len(answers[each]) > step]
            active = [each for each in active if not decoding.finished(answers[each])]
            if not active or (step + 1 == decoding.max_tokens and not watch):
                break
            pieces = [batch.next_piece(each, (*opening, *answers[each])) for each in active]
            logits = batch.feed(cache, pieces, [1] * len(active))
            if watch:
                watch(step, active, [answers[each][-1] for each in active])
    return [
        [answers[Continuation(prompt, setting)] for setting in settings] for prompt in range(len(prompts))
    ]


def unsteered_answers(model: PackedModel, prompts: Sequence[Ids], decoding: Decoding) -> list[Ids]:
    """Returns the unsteered answers, with an end token where they end by themselves. They are cached."""
    cached = model.read(tuple(prompt[:-1] for prompt in prompts)).answers
    key = (decoding, *prompts)
    if key not in cached:
        end = min(decoding.end_tokens, default=0)
        answers = generate(model, prompts, (), Sweep(), decoding)
        cached[key] = [(*tokens, end)[: decoding.max_tokens] for (tokens,) in answers]
    return cached[key]


def _choose(logits: Tensor, temperature: float, draws: list[float]) -> list[int]:
    """Returns a token for each row of `logits`, sampled by that row's uniform draw from [0, 1)."""
    if temperature == 0:
        return logits.argmax(-1).tolist()
    # In float32, since Apple's GPUs have no float64. With the best logit at 0, no temperature overflows.
    below_best = logits.float() - logits.max(-1, keepdim=True).values
    cumulative = (below_best / max(temperature, 1e-30)).softmax(-1).cumsum(-1)
    thresholds = cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, thresholds)[:, 0].tolist()
