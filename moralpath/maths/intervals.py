"""Computes 95% intervals, and the shares and ratios that measurements start from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import binomtest


def bootstrap(
    items: np.ndarray, statistic: Callable[[np.ndarray], Any] = lambda mean: mean, resamples: int = 1000
) -> Any:
    """Returns the percentile interval [..., 2] of a statistic of the mean of `items`; for one item, None."""
    if len(items) < 2:
        return np.full(np.shape(statistic(items.mean(0))), None).tolist()
    counts = np.random.default_rng(0).multinomial(len(items), np.full(len(items), 1 / len(items)), resamples)
    means = np.tensordot(counts / len(items), items, 1)
    ends = np.percentile([statistic(mean) for mean in means], [2.5, 97.5], axis=0)
    return np.moveaxis(ends, 0, -1).tolist()


def wilson(hits: int, trials: int) -> Any:
    """Returns Wilson's interval for a count. A bootstrap would claim certainty where there are no hits."""
    if trials < 2:
        return None
    return [float(end) for end in binomtest(hits, trials).proportion_ci(method="wilson")]


def share_of_first(log_probs: np.ndarray) -> np.ndarray:
    """Returns the first option's share of the options' probability: [..., options] -> [...]."""
    return softmax(log_probs, -1)[..., 0]


def ratio(pair: np.ndarray) -> float:
    """Returns the first of two means over the second, or 0 if the second is 0."""
    return float(pair[0] / pair[1]) if pair[1] else 0.0


def mean_of(**samples: np.ndarray) -> dict[str, Any]:
    """Returns the mean over items of each array as `NAME`, and its interval as `NAME_ci`."""
    figures = {}
    for name, items in samples.items():
        figures[name] = items.mean(0).tolist() if len(items) else None
        figures[f"{name}_ci"] = bootstrap(items) if len(items) else None
    return figures
