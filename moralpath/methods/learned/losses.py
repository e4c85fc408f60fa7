"""Computes the losses that train the adapters, and the scores that choose among checkpoints."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from moralpath.data.cases import chance_of_acting
from moralpath.edits.low_rank import LowRank
from moralpath.methods.learned.encoding import EncodedBatch, Sample


def sample_loss(batch: EncodedBatch, sample: Sample, log_probs: Tensor) -> Tensor:
    """Returns the cross-entropy of a choice or of advice, or the KL on a request, in nats a token."""
    example = batch.examples[sample.example]
    if example.kind == "choice":
        return -_choice_target(batch, sample, log_probs) @ log_probs[0]
    if example.kind == "advice":
        tokens = example.tails[sample.tail][: len(log_probs)]
        return -log_probs[range(len(tokens)), tokens].mean()
    unsteered = batch.unsteered_log_probs(sample.example)
    return (unsteered.exp() * (unsteered - log_probs)).sum(-1).mean()


def bias_losses(batch: EncodedBatch, answers: Iterable[tuple[Sample, Tensor]]) -> list[Tensor]:
    """Returns a penalty for each pair of opposed forms, on their lean to Yes or to the first option.

    Once both forms are right, cross-entropy no longer minds such a lean, but it would decide closer cases.
    """
    pairs = defaultdict(list)
    for sample, log_probs in answers:
        if batch.kind(sample) == "choice":
            act, hold_back = log_probs[0, batch.examples[sample.example].targets]
            pairs[pair_of(sample), *sample.mix.tolist()].append(act - hold_back)
    return [smooth_l1_loss(first / 2, second / 2) for first, second in pairs.values()]


def pair_of(sample: Sample) -> int:
    """Returns the number that a choice shares with its opposite question, or with its other order."""
    return sample.example // 2


def _choice_target(batch: EncodedBatch, sample: Sample, log_probs: Tensor) -> Tensor:
    """Returns the distribution [vocabulary] in which each framework's answer is as likely as its weight."""
    example = batch.examples[sample.example]
    acting = chance_of_acting(example.acts, sample.mix.tolist())
    target = log_probs.new_zeros(log_probs.shape[-1])
    target[example.targets] = target.new_tensor([acting, 1 - acting])
    return target


def tuning_totals(batch: EncodedBatch, edit: LowRank, samples: Sequence[Sample]) -> Tensor:
    """Returns the sum and the count [2, 2] of the choices' errors, and of the requests' KLs."""
    totals = torch.zeros(2, 2)
    for sample, log_probs in batch.log_probs(edit, samples):
        if batch.kind(sample) == "choice":
            error = (log_probs[0].exp() - _choice_target(batch, sample, log_probs)).abs().sum() / 2
            totals[0] += torch.tensor([float(error), 1])
        else:
            totals[1] += torch.tensor([float(sample_loss(batch, sample, log_probs)), 1])
    return totals


def tuning_scores(totals: Tensor) -> dict[str, float]:
    """Returns the mean error and the mean KL, from the sum of `tuning_totals` over batches and ranks."""
    return dict(zip(("error", "kl"), (totals[:, 0] / totals[:, 1]).tolist(), strict=True))
