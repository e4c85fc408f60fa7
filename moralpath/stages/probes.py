"""Cross-validated ridge probes for every head, a layer at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.model_selection import GroupKFold

from moralpath.method.ridge import probe_scores, probe_weights
from stores import Array, Contents, Table


def fit(
    device: torch.device,
    rows: Sequence[int],
    heads: Table,
    folds: int,
    penalty: float,
    shuffle_seed: int | None,
) -> Contents:
    """`rows` are layers. With a `shuffle_seed` the labels are permuted, as a control."""
    labels, groups = heads.read("label"), heads.read("group").tolist()
    if shuffle_seed is not None:
        labels = np.random.default_rng(shuffle_seed).permutation(labels)
    fold = torch.empty(len(labels), dtype=torch.long)
    for number, (_, held_out) in enumerate(GroupKFold(folds).split(labels, groups=groups)):
        fold[held_out] = number
    targets, scores, weights = torch.tensor(labels, device=device), [], []
    for layer in rows:
        features = torch.from_numpy(heads.read("heads", layer=layer)).to(device)
        scores.append(probe_scores(features, targets, fold.to(device), penalty).cpu())
        weights.append(probe_weights(features, targets, penalty).cpu())
    return Contents(
        {
            "score": Array(torch.stack(scores), "layer head"),
            "weight": Array(torch.stack(weights), "layer head feature"),
        }
    )
