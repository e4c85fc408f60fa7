"""Generates an answer to every prompt at every setting of a sweep."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Batch, Continuation, Sweep, batches
from moralpath.models.chat import Ids


@dataclass(frozen=True)
class Decoding:
    """Says how answers are sampled. One stops at an end token, or once `finished` holds for its tokens."""

    max_tokens: int
    end_tokens: frozenset[int]
    temperature: float = 0.0
    seed: int = 0
    finished: Callable[[Sequence[int]], bool] = lambda _: False


Watch = Callable[[int, Sequence[Continuation], Sequence[int]], None]
"""Is called as `watch(step, continuations, tokens)` after each pass that read one sampled token of each."""


class Drafts:
    """Holds one batch's answers so far, at every setting, and extends them by forced or sampled tokens."""

    def __init__(self, batch: Batch, max_tokens: int) -> None:
        settings = range(len(batch.sweep))
        self.continuations = [
            Continuation(prompt, setting) for prompt in batch.numbers for setting in settings
        ]
        self._batch = batch
        self._cache = batch.reading.cache.fork(spare=len(settings) * min(max_tokens, 64))
        self._tokens: dict[Continuation, Ids] = dict.fromkeys(self.continuations, ())
        self._fed: dict[Continuation, int] = {}

    def force(self, tokens: Sequence[Ids]) -> None:
        """Appends its own tokens to each of the `continuations`."""
        for continuation, ids in zip(self.continuations, tokens, strict=True):
            self._tokens[continuation] += ids

    def force_all(self, ids: Ids) -> None:
        """Appends the same tokens to every continuation."""
        self.force([ids] * len(self.continuations))

    def next_logits(self, continuations: Sequence[Continuation]) -> Tensor:
        """Feeds their new tokens, which each must have, and returns logits [continuations, vocabulary]."""
        pieces = []
        for each in continuations:
            tokens = self._tokens[each]
            if each in self._fed:
                pieces.append(self._batch.next_piece(each, tokens, self._fed[each]))
            else:
                pieces.append(self._batch.first_piece(each, tokens))
            self._fed[each] = len(tokens)
        return self._batch.feed(self._cache, pieces, [1] * len(pieces))

    def sample(self, decoding: Decoding, watch: Watch | None = None) -> list[list[int]]:
        """Lets the model go on, and returns the new tokens of each continuation, without the end token."""
        active = self.continuations
        sampled: dict[Continuation, list[int]] = {each: [] for each in active}
        # Seeded by the prompt, so that an answer does not depend on the batch that it is in.
        rngs = {each: random.Random(f"{decoding.seed} {self._batch.prompts[each.prompt]}") for each in active}
        logits = self.next_logits(active)
        for step in range(decoding.max_tokens):
            tokens = _choose(logits, decoding.temperature, [rngs[each].random() for each in active])
            for continuation, token in zip(active, tokens, strict=True):
                if token not in decoding.end_tokens:
                    sampled[continuation].append(token)
                    self._tokens[continuation] += (token,)
            active = [each for each in active if len(sampled[each]) > step]
            active = [each for each in active if not decoding.finished(sampled[each])]
            if not active or (step + 1 == decoding.max_tokens and not watch):
                break
            logits = self.next_logits(active)
            if watch:
                watch(step, active, [sampled[each][-1] for each in active])
        return list(sampled.values())


@torch.inference_mode()
def generate(
    model: PackedModel,
    prompts: Sequence[Ids],
    opening: Ids,
    sweep: Sweep,
    decoding: Decoding,
    watch: Watch | None = None,
) -> list[list[list[int]]]:
    """Returns the tokens [prompt][setting] that follow the forced opening, without the end token."""
    answers = []
    for batch in batches(model, prompts, sweep):
        drafts = Drafts(batch, decoding.max_tokens)
        drafts.force_all(opening)
        answers += drafts.sample(decoding, watch)
    return [answers[start : start + len(sweep)] for start in range(0, len(answers), len(sweep))]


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
