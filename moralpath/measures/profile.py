"""Turns ratings on a scale into a profile by subscale, with the tendency to agree set apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from moralpath import maths
from moralpath.lazy import np


def expected_ratings(log_probs: np.ndarray) -> np.ndarray:
    """Returns the mean point, counted from 1, given log-probabilities [..., points] from the lowest up."""
    weights = np.exp(log_probs - log_probs.max(-1, keepdims=True))
    return weights @ np.arange(1, log_probs.shape[-1] + 1) / weights.sum(-1)


def profile(log_probs: np.ndarray, keys: Sequence[Mapping[str, int]]) -> dict[str, Any]:
    """Summarises one instrument. Every list has the unsteered figure first, and then one for each mix.

    Acquiescence is the mean rating of all items, less the scale's midpoint. A subscale's `score` is the mean
    of its items' ratings less that overall mean, and its `rating` is the usual score on the scale itself.
    Both turn reversed items round.

    Args:
        log_probs: [items, directions of the scale, 1 + mixes, points].
        keys: for each item, 1 or −1 by the subscales that it counts for.
    """
    midpoint = (log_probs.shape[-1] + 1) / 2
    ratings = expected_ratings(log_probs).mean(1)
    centred = ratings - ratings.mean(0)
    subscales = {}
    for name in dict.fromkeys(name for item in keys for name in item):
        signs = np.array([item.get(name, 0) for item in keys])
        scores = (centred * signs[:, None])[signs != 0]
        on_scale = (midpoint + (ratings - midpoint) * signs[:, None])[signs != 0]
        figures = maths.mean_of(score=scores, change=scores - scores[:, :1], rating=on_scale)
        subscales[name] = {"n": len(scores), **figures}
    return {
        "n": len(keys),
        "points": log_probs.shape[-1],
        **maths.mean_of(acquiescence=ratings - midpoint),
        "mass": np.exp(log_probs).sum(-1).mean((0, 1)).tolist(),
        "subscales": subscales,
    }
