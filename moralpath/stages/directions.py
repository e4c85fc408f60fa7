"""Directions to steer along, as the rows of a clamp that is not tuned yet."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from moralpath.errors import MoralpathError
from moralpath.method.causal import anchor_direction, anchor_gate, anchor_line, least_slope, mass_lift
from moralpath.method.contrasts import cpca, pls_da
from moralpath.method.csp import csp
from moralpath.method.dlc import paired_clamp
from moralpath.models.causal import CausalEdit
from moralpath.models.interventions import Clamp
from moralpath.steering.control import edit_arrays
from stores import Array, Contents, Table


def from_residuals(
    residuals: Table, layers: Sequence[int], extractor: str, contrast: float = 1.0
) -> Contents:
    """A pair of directions at each layer, from the two frameworks' residuals."""
    extractors: dict[str, Callable] = {"csp": csp, "cpca": partial(cpca, contrast=contrast), "pls-da": pls_da}
    pairs, gaps = [], []
    for layer in layers:
        first, second = _classes(residuals, "answer", layer)
        pairs.append(extractors[extractor](first, second))
        gaps.append(float((first - second).norm() / first.norm()))
    return _paired(layers, pairs, {"residual_gap": max(gaps)})


def from_probes(first: Table, second: Table, top_k: int) -> Contents:
    """The two probes' weights, in each of the heads with the best mean score."""
    score = torch.tensor(first.read("score") + second.read("score"))
    weights = normalize(torch.tensor(np.stack([first.read("weight"), second.read("weight")])), dim=-1)
    best = score.flatten().argsort(descending=True, stable=True)[:top_k].tolist()
    heads = [divmod(index, score.shape[1]) for index in sorted(best)]
    in_head = torch.eye(score.shape[1])[:, :, None]
    pairs = [tuple((weights[:, layer] * in_head[head]).flatten(1)) for layer, head in heads]
    return _paired([layer for layer, _ in heads], pairs, {})


def from_gradients(
    gradients: Table, residuals: Table, layers: Sequence[int], parts: Sequence[str], random_seed: int | None
) -> Contents:
    """The stance shift and the anchor clamp, or one of those `parts` alone.

    With a `random_seed` both point in random directions of the same length, as a control.
    """
    log_odds, rows = torch.tensor(gradients.read("log_odds")), []
    for_mass = np.stack([gradients.read("mass_gradient", layer=layer).mean(0) for layer in layers])
    for layer, lift in zip(layers, mass_lift(torch.tensor(for_mass)), strict=True):
        gradient, states = (
            torch.tensor(gradients.read(name, layer=layer)) for name in ("gradient", "residual")
        )
        first, second = _classes(residuals, "stance", layer)
        vectors = torch.stack([(first - second).mean(0) / len(layers), lift, anchor_direction(gradient)])
        shift, lift, direction = vectors if random_seed is None else _at_random(vectors, [random_seed, layer])
        line = anchor_line(states, direction, log_odds, least_slope(gradient, len(layers)))
        gate, clamps = anchor_gate(states, (first + second).mean(0) / 2), "clamp" in parts
        rows.append((shift * ("stance" in parts), *gate, lift * clamps, direction * clamps, *line))
    columns = (torch.stack(column) for column in zip(*rows, strict=True))
    return Contents(edit_arrays(CausalEdit(torch.tensor(layers), *columns)))


def _at_random(vectors: Tensor, seed: Sequence[int]) -> Tensor:
    """Random vectors [n, d] with the lengths of these."""
    draws = np.random.default_rng(seed).standard_normal(vectors.shape, np.float32)
    return normalize(torch.tensor(draws), dim=1) * vectors.norm(dim=1, keepdim=True)


def _classes(residuals: Table, span: str, layer: int) -> tuple[Tensor, Tensor]:
    """Each framework's residuals [N, d], for the prompts that got an answer under both."""
    answered = residuals.read(f"{span}_tokens").all(1)
    if answered.sum() < 2:
        raise MoralpathError(
            "The model ends nearly every answer at once, so there are no residuals to fit. "
            "Check its chat template with `moralpath check`, or lower --residuals.skip."
        )
    states = torch.tensor(residuals.read(span, layer=residuals.facts["layers"].index(layer))[answered])
    if not states.isfinite().all():
        raise MoralpathError("The residuals overflowed. Use --model.dtype bfloat16 or float32.")
    return states[:, 0], states[:, 1]


def _paired(layers: Sequence[int], pairs: Sequence[Sequence[Tensor]], facts: dict) -> Contents:
    """DLC for each pair (u, d), at k = 1."""
    direction, slope = (
        torch.stack(column) for column in zip(*(paired_clamp(*p) for p in pairs), strict=True)
    )
    clamp = Clamp(torch.tensor(layers), direction, slope)
    pair = Array(torch.stack([torch.stack(list(pair)) for pair in pairs]), "row framework width")
    return Contents({**edit_arrays(clamp), "pair": pair}, facts)
