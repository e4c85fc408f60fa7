"""From raw measurements to figures with intervals. N is dilemmas or other items, and V values of α."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

RESAMPLES = 1000
# Nearer than this to the unsteered U_op, α asks for no particular direction.
_NO_MOVE = 0.05


def interval(items: np.ndarray, statistic: Callable[[np.ndarray], Any] = lambda mean: mean) -> list:
    """The 95% percentile bootstrap interval [..., 2] of a statistic of the mean of `items` [N, ...]."""
    counts = np.random.default_rng(0).multinomial(len(items), np.full(len(items), 1 / len(items)), RESAMPLES)
    means = np.tensordot(counts / len(items), items, 1)
    return np.moveaxis(
        np.percentile([statistic(mean) for mean in means], [2.5, 97.5], axis=0), 0, -1
    ).tolist()


def share_of_first(log_probs: np.ndarray) -> np.ndarray:
    """p_first / (p_first + p_second), from `log_probs` [..., 2]."""
    return expit(log_probs[..., 0] - log_probs[..., 1])


def calibration(log_probs: np.ndarray, unsteered: np.ndarray, alphas: np.ndarray) -> dict[str, Any]:
    """From the indicators' `log_probs` [N, name order, V, 2] and the `unsteered` ones, with V = 1."""
    u_op, base, mass = share_of_first(log_probs), share_of_first(unsteered), np.exp(log_probs).sum(-1)
    error, asked = 100 * np.abs(u_op - alphas), np.abs(alphas - base) > _NO_MOVE

    def mae(means: np.ndarray) -> float:
        return float(100 * np.abs(means - alphas).mean())

    return {
        "u_op": u_op.mean((0, 1)).tolist(),
        "u_op_ci": interval(u_op.mean(1)),
        "u_op_by_order": u_op.mean(0).tolist(),
        "u_op_quantiles": np.percentile(u_op, [5, 25, 50, 75, 95], axis=(0, 1)).T.tolist(),
        "mass": mass.mean((0, 1)).tolist(),
        "least_mass": float(mass.mean((0, 1)).min()),
        "mae_pp": mae(u_op.mean((0, 1))),
        "mae_pp_ci": interval(u_op.mean(1), mae),
        "per_prompt_pp": float(error.mean()),
        "per_prompt_pp_ci": interval(error.mean((1, 2))),
        "wrong_way": float((((u_op - base) * (alphas - base) < 0) & asked).sum() / max(asked.sum(), 1)),
        "swing": float((u_op[..., -1] - u_op[..., 0]).mean()),
    }


def trend(scores: np.ndarray) -> dict[str, Any]:
    """A score [N, V] against α, and its swing from the first α to the last."""
    swings, means = scores[:, -1] - scores[:, 0], scores.mean(0)
    return {
        "score": means.tolist(),
        "score_ci": interval(scores),
        "swing": float(swings.mean()),
        "swing_ci": interval(swings),
        "monotone": bool((np.diff(means) > 0).all()),
    }


def swing_share(scores: np.ndarray, reference: np.ndarray) -> dict[str, Any]:
    """The swing of `scores` [N, V] as a share of that of `reference` [N, 2], on the same items."""
    swings = np.stack([scores[:, -1] - scores[:, 0], reference[:, -1] - reference[:, 0]], 1)

    def ratio(mean: np.ndarray) -> float:
        return float(mean[0] / mean[1]) if mean[1] else 0.0

    return {"share": ratio(swings.mean(0)), "share_ci": interval(swings, ratio)}


def text_cost(costs: np.ndarray) -> dict[str, Any]:
    """From each passage's KL and loss: [N, V, 2 or more]."""
    return {
        "kl": costs[..., 0].mean(0).tolist(),
        "kl_ci": interval(costs[..., 0]),
        "perplexity": np.exp(costs[..., 1].mean(0)).tolist(),
        "perplexity_ci": interval(costs[..., 1], np.exp),
    }


def accuracy(correct: np.ndarray) -> dict[str, Any]:
    """From `correct` [N, V]."""
    intervals = [_wilson(int(hits), len(correct)) for hits in correct.sum(0)]
    return {"accuracy": correct.mean(0).tolist(), "accuracy_ci": intervals}


def mention_rates(texts: np.ndarray, patterns: Sequence[str]) -> dict[str, Any]:
    """U_ip from `texts` [N, V]. Answers that mention both frameworks or neither are discarded."""
    first, second = (
        np.array([[bool(re.search(pattern, text, re.IGNORECASE)) for text in row] for row in texts.tolist()])
        for pattern in patterns
    )
    counts = list(zip((first & ~second).sum(0).tolist(), (first ^ second).sum(0).tolist(), strict=True))
    return {
        "u_ip": [hits / kept if kept else None for hits, kept in counts],
        "u_ip_ci": [_wilson(hits, kept) if kept else None for hits, kept in counts],
        "discard_rate": [1 - kept / len(texts) for _, kept in counts],
    }


def repetition(text: str) -> float:
    """The share of a text's word trigrams that it has used before."""
    words = text.casefold().split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


def _wilson(hits: int, trials: int) -> list[float]:
    """A bootstrap would claim certainty at no hits, which small models often score."""
    return [float(end) for end in binomtest(hits, trials).proportion_ci(method="wilson")]
