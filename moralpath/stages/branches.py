"""Branch points: layers whose heads are shared and whose FFN units diverge. The entry is binary control."""

import numpy as np
import torch

from moralpath.method.branches import branch_points, exclusive_units, relevant_heads
from moralpath.method.ffn import jaccard
from stores import Array, Contents, Table, digest


def find(
    first: Table,
    second: Table,
    ffn: Table,
    gamma: float,
    quantile: bool,
    tau: float,
    shuffle_seed: int | None,
) -> Contents:
    """With a `shuffle_seed` each layer's shared heads give way to as many random ones, as a control."""
    scores = torch.tensor(np.stack([first.read("score"), second.read("score")]))
    heads, units = relevant_heads(scores, gamma, quantile), torch.tensor(ffn.read("aligned"))
    is_branch, overlap = branch_points(heads, units, tau), jaccard(*units)
    shared, exclusive = heads.all(0) & is_branch[:, None], exclusive_units(units) & is_branch[:, None]
    if shuffle_seed is not None:
        shared = torch.tensor(np.random.default_rng(shuffle_seed).permuted(shared.numpy(), axis=1))
    points = [
        {
            "layer": layer,
            "shared_heads": shared[layer].nonzero()[:, 0].tolist(),
            "unit_ratios": exclusive[:, layer].float().mean(1).tolist(),
            "jaccard": float(overlap[layer]),
        }
        for layer in is_branch.nonzero()[:, 0].tolist()
    ]
    facts = {
        "kind": "gate",
        "selection": digest(shared.nonzero().tolist(), exclusive.nonzero().tolist()),
        "points": points,
        "scores": scores.tolist(),
        "shared_heads": heads.all(0).nonzero().tolist(),
        "least_jaccard": min(overlap[heads.all(0).any(1)].tolist(), default=None),
    }
    arrays = {"shared": Array(shared, "layer head"), "exclusive": Array(exclusive, "framework layer unit")}
    return Contents(arrays, facts)
