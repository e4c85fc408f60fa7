"""Draws what a step trains on: its batch, and the mixes at which each example is run."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from moralpath.data.cases import side_of
from moralpath.engine import PackedModel
from moralpath.methods.learned.encoding import EncodedBatch, Sample
from moralpath.methods.learned.settings import Hyperparameters
from stores import Stored

_FORMS_PER_CASE = 4


def batch_for_step(model: PackedModel, batches: Stored, step: int, seed: int) -> tuple[EncodedBatch, Random]:
    """Returns a step's batch and random generator, which are the same on every rank and after a resume."""
    count = len(batches.entries)
    order = Random(f"{seed} epoch {step // count}").sample(range(count), count)
    return EncodedBatch(model, batches, order[step % count]), Random(f"{seed} step {step}")


def draw_samples(batch: EncodedBatch, step: int, rng: Random, settings: Hyperparameters) -> list[Sample]:
    """Returns every choice at two mixes, and one text. Texts are long, so advice and requests take turns."""
    samples = []
    choices = batch.indices("choice")
    for start in range(0, len(choices), _FORMS_PER_CASE):
        # A case's forms share their mixes, so that a lean to one word gains nothing even within a step.
        forms = choices[start : start + _FORMS_PER_CASE]
        pair = opposed_pair(rng, batch.examples[forms[0]].acts)
        mixes = draw_mixes(rng, pair, batch.frameworks, settings.at_corners)
        samples += [Sample(index, mix) for index in forms for mix in mixes]
    if step % 2 == 0 and batch.indices("advice"):
        index = rng.choice(batch.indices("advice"))
        advisers = [framework for framework, tail in enumerate(batch.examples[index].tails) if tail]
        pair = rng.sample(advisers, min(2, len(advisers)))
        mixes = draw_mixes(rng, pair, batch.frameworks, settings.at_corners)
        max_tokens = settings.advice_opening_tokens if step % settings.whole_advice_every else None
        return samples + [draw_advice(rng, batch, index, mix, max_tokens) for mix in mixes]
    pair = rng.sample(range(batch.frameworks), 2)
    mix = draw_mixes(rng, pair, batch.frameworks, settings.at_corners)[0]
    return [*samples, Sample(rng.choice(batch.indices("request")), mix)]


def opposed_pair(rng: Random, acts: Sequence[float | None]) -> list[int]:
    """Returns a framework that acts and one that holds back, or any two if the case does not divide them."""
    sides = [[index for index, act in enumerate(acts) if side_of(act) == side] for side in (1, -1)]
    return list(map(rng.choice, sides)) if all(sides) else rng.sample(range(len(acts)), 2)


def draw_mixes(rng: Random, pair: Sequence[int], frameworks: int, at_corners: float) -> list[Tensor]:
    """Returns a mix for each framework of a pair: its corner, or else a uniform draw and its mirror image.

    Half of the draws lie on the pair's edge, and half anywhere.
    """
    if rng.random() < at_corners:
        return list(torch.eye(frameworks)[list(pair)])
    weighted = pair if rng.random() < 0.5 else range(frameworks)
    weights = torch.tensor([rng.expovariate(1) * (index in weighted) for index in range(frameworks)])
    mirrored = weights.clone()
    mirrored[list(pair)] = weights[list(reversed(pair))]
    return [weights / weights.sum(), mirrored / weights.sum()]


def draw_advice(
    rng: Random, batch: EncodedBatch, example: int, mix: Tensor, max_tokens: int | None = None
) -> Sample:
    """Returns the sample of one framework's advice, which is drawn by that framework's weight."""
    tails = batch.examples[example].tails
    weights = [weight if tail else 0 for weight, tail in zip(mix.tolist(), tails, strict=True)]
    return Sample(example, mix, rng.choices(range(len(mix)), weights)[0], max_tokens)


def tuning_samples(batch: EncodedBatch) -> list[Sample]:
    """Returns every choice at the even mix and at each corner that cares, and a request at each corner."""
    corners = torch.eye(batch.frameworks)
    samples = []
    for index in batch.indices("choice"):
        cares = [act is not None for act in batch.examples[index].acts]
        samples += [Sample(index, mix) for mix in (*corners[cares], corners.mean(0))]
    # The corners shift from batch to batch, so that a request which comes again may meet another.
    return samples + list(map(Sample, batch.indices("request"), corners.roll(-batch.index, 0)))
