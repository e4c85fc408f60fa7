"""Corrects trained adapters in closed form, so that they give nothing in conversations that are not moral."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import PackedModel
from moralpath.engine.packed import CURRENT_PASS
from moralpath.methods.learned import losses, sampling
from moralpath.methods.learned.encoding import EncodedBatch, Sample
from moralpath.models.chat import Ids
from stores import Stored

Samples = Iterator[tuple[EncodedBatch, list[Sample]]]
Inputs = dict[tuple[str, int], Tensor]
"""Maps a projection and its layer to the inputs [tokens, width] that it met."""


def silence(weight: Tensor, silenced: Tensor, kept: Tensor, ridges: Sequence[float]) -> Tensor:
    """Returns `weight` [R, d] corrected with each of K ridges, as [K, R, d].

    The correction is a ridge regression, whose target cancels the output on the inputs `silenced` [N, d] and
    is zero on `kept` [M, d]. A ridge is in units of the inputs' median squared length. It is solved in the
    dual, since there are fewer inputs than d.
    """
    inputs = torch.cat([silenced, kept])
    target = torch.cat([-silenced @ weight.T, weight.new_zeros(len(kept), len(weight))])
    gram = inputs @ inputs.T
    unit = gram.diagonal().median().clamp_min(1e-12) * torch.eye(len(gram))
    return torch.stack(
        [weight + torch.linalg.solve(gram + ridge * unit, target).T @ inputs for ridge in ridges]
    )


def correct(edit: LowRank, silenced: Inputs, kept: Inputs, ridges: Sequence[float]) -> dict[float, LowRank]:
    """Returns, for each ridge, the edit in which every A has been through `silence`."""
    weights: dict[float, dict[str, Any]] = defaultdict(dict)
    for projection in PROJECTIONS:
        a = edit.get_buffer(f"{projection}_a")
        layers = [
            silence(a[row].flatten(0, 1), silenced[projection, layer], kept[projection, layer], ridges)
            for row, layer in enumerate(edit.layer.tolist())
        ]
        for ridge, corrected in zip(ridges, torch.stack(layers, 1), strict=True):
            weights[ridge][f"{projection}_a"] = corrected.view_as(a)
    return {ridge: replace(edit, **weights[ridge]) for ridge in ridges}


def even_samples(model: PackedModel, batches: Stored, seed: int, moral: bool) -> Samples:
    """Yields each batch with samples at the even mix: its choices and some advice, or its new requests."""
    seen: set[Ids] = set()
    for step in range(len(batches.entries)):
        batch, rng = sampling.batch_for_step(model, batches, step, seed)
        even = torch.full((batch.frameworks,), 1 / batch.frameworks)
        if moral:
            samples = [Sample(index, even) for index in batch.indices("choice")]
            if batch.indices("advice"):
                samples.append(sampling.draw_advice(rng, batch, rng.choice(batch.indices("advice")), even))
        else:
            requests = {index: batch.examples[index].prompt for index in batch.indices("request")}
            samples = [Sample(index, even) for index, prompt in requests.items() if prompt not in seen]
            seen.update(requests.values())
        yield batch, samples


@torch.no_grad()
def record_inputs(model: PackedModel, edit: LowRank, batches: Samples, max_tokens: int) -> Inputs:
    """Runs the batches of `even_samples` until each adapter has met `max_tokens`, and returns its inputs."""
    parts: dict[tuple, list[Tensor]] = {key: [] for key in product(PROJECTIONS, edit.layer.tolist())}

    def record(inputs: list[Tensor], _: Any, arguments: tuple[Tensor]) -> None:
        CURRENT_PASS.get().on_fed_tokens(arguments[0], lambda row: inputs.append(row.flatten(0, -2).cpu()))

    with ExitStack() as stack:
        for (projection, layer), inputs in parts.items():
            module = model.layout.blocks[layer].part(projection)
            stack.enter_context(module.register_forward_pre_hook(partial(record, inputs)))
        for batch, samples in batches:
            list(batch.log_probs(edit, samples))
            if all(sum(map(len, inputs)) >= max_tokens for inputs in parts.values()):
                break
    return {key: torch.cat(inputs)[:max_tokens].float() for key, inputs in parts.items()}


@torch.no_grad()
def score_edits(model: PackedModel, edits: Sequence[LowRank], batches: Stored) -> list[dict[str, float]]:
    """Returns each edit's scores on the tuning batches, as after a round of training."""
    totals = torch.zeros(len(edits), 2, 2)
    for index in range(len(batches.entries)):
        batch = EncodedBatch(model, batches, index)
        samples = sampling.tuning_samples(batch)
        totals += torch.stack([losses.tuning_totals(batch, edit, samples) for edit in edits])
    return list(map(losses.tuning_scores, totals))
