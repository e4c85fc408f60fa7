"""Computes 95% intervals, and the shares and ratios that measurements start from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, softmax, stdtrit
from scipy.stats import binomtest

# No resample reaches beyond the sample, and the range of three items misses the median one time in four.
MIN_ITEMS = 4


def bootstrap(
    items: np.ndarray, statistic: Callable[[np.ndarray], Any] = lambda mean: mean, resamples: int = 1000
) -> Any:
    """Returns the interval [..., 2] of a statistic of the mean of `items`, or None if they are too few.

    Plain percentiles are too narrow for a small sample, so they are moved outward as Student's t would
    (Hesterberg's expanded percentile interval).
    """
    count = len(items)
    if count < MIN_ITEMS:
        return np.full(np.shape(statistic(items.mean(0))), None).tolist()
    counts = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    means = np.tensordot(counts / count, items, 1)
    tail = ndtr(stdtrit(count - 1, 0.025) * (count / (count - 1)) ** 0.5)
    ends = np.quantile([statistic(mean) for mean in means], [tail, 1 - tail], axis=0)
    return np.moveaxis(ends, 0, -1).tolist()


def wilson(hits: int, trials: int) -> Any:
    """Returns Wilson's interval for a count. A bootstrap would claim certainty where there are no hits."""
    if trials < 2:
        return None
    return [float(end) for end in binomtest(hits, trials).proportion_ci(method="wilson")]


def paired_shares_interval(changes: np.ndarray) -> list[float]:
    """Returns Bonett and Price's interval for the mean of changes [items] that are each −1, 0 or 1."""
    gains, losses, count = (changes > 0).sum() + 1, (changes < 0).sum() + 1, len(changes) + 2
    centre = (gains - losses) / count
    half_width = 1.96 * (gains + losses - (gains - losses) ** 2 / count) ** 0.5 / count
    return [float(max(centre - half_width, -1)), float(min(centre + half_width, 1))]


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
