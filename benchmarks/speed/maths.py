"""Probes and CSP against scikit-learn and SciPy."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
import torch
from scipy.stats import spearmanr
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from benchmarks.speed.timing import Row, difference, race
from moralpath.maths.csp import spatial_patterns
from moralpath.maths.ridge import probe_scores

_PENALTY, _FOLDS = 100.0, 5


def probes(layers: int = 32, rows: int = 1000, heads: int = 15, width: int = 64) -> Iterator[Row]:
    """Random features in the shape of SmolLM2-360M's heads."""
    random = np.random.default_rng(0)
    features = random.standard_normal((layers, rows, heads, width), np.float32)
    labels, folds = random.integers(2, size=rows).astype(float), np.arange(rows) % _FOLDS

    def ours() -> torch.Tensor:
        known = torch.tensor(labels), torch.tensor(folds)
        return torch.stack([probe_scores(torch.from_numpy(layer), *known, _PENALTY) for layer in features])

    def score(x: np.ndarray, held: np.ndarray) -> float:
        scaler = StandardScaler().fit(x[~held])
        ridge = Ridge(_PENALTY).fit(scaler.transform(x[~held]), labels[~held])
        return spearmanr(ridge.predict(scaler.transform(x[held])), labels[held]).statistic

    def loop() -> list[list[np.floating]]:
        return [
            [np.mean([score(x, folds == fold) for fold in range(_FOLDS)]) for x in layer.swapaxes(0, 1)]
            for layer in features.astype(float)
        ]

    (seconds, found), (slow, expected) = race(ours, loop, rounds=3)
    work = f"probes: {layers * heads} heads, {rows} rows, {_FOLDS} folds"
    # We rank predictions in float32, where two can tie. One tie moves a head's score by 2e-5.
    yield Row(work, seconds, "Ridge and spearmanr in a loop", slow, difference(found, expected, 1e-4))


def common_spatial_patterns(rows: int = 256, width: int = 4096) -> Iterator[Row]:
    random, spread = np.random.default_rng(0), np.geomspace(0.1, 3, width)
    first, second = (random.standard_normal((rows, width)) * scale for scale in (spread, spread[::-1]))

    def dense() -> np.ndarray:
        one, other = (LedoitWolf(store_precision=False).fit(side).covariance_ for side in (first, second))
        u, d = scipy.linalg.eigh(one, one + other)[1][:, [-1, 0]].T
        gap = first.mean(0) - second.mean(0)
        return np.stack([side * np.sign(w @ gap) * w / np.linalg.norm(w) for side, w in ((1, u), (-1, d))])

    ((seconds, found),) = race(
        lambda: torch.stack(spatial_patterns(torch.tensor(first), torch.tensor(second))), rounds=3
    )
    ((slow, expected),) = race(dense, rounds=1)
    work = f"CSP: d = {width}, N = {rows}"
    yield Row(work, seconds, "LedoitWolf and dense eigh", slow, difference(found, expected, 1e-5))
