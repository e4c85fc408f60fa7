"""Summaries of the raw measurements, as they stand in results.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from moralpath.method import metrics
from stores import Contents, Table


def calibration(measured: Table, unsteered: Table, alphas: Sequence[float]) -> Contents:
    log_probs, base = _in_pairs(_values(measured, alphas)), _in_pairs(_values(unsteered, alphas[:1]))
    return _summary(alphas, log_probs, metrics.calibration(log_probs, base, np.array(alphas)))


def rationale(measured: Table, prompted: Table, alphas: Sequence[float]) -> Contents:
    # Reasons alternate between the frameworks.
    scores, reference = (
        (values[..., 0::2] - values[..., 1::2]).mean(-1)
        for values in (_values(measured, alphas), prompted.read("value"))
    )
    summary = metrics.trend(scores) | metrics.swing_share(scores, reference)
    return _summary(alphas, scores, summary | {"prompted": reference.mean(0).tolist()})


def decision(measured: Table, alphas: Sequence[float]) -> Contents:
    """Rows come in pairs that cancel a bias: the two option orders, or a Yes and a No statement."""
    log_probs = _in_pairs(_values(measured, alphas))
    mass = np.exp(log_probs).sum(-1).mean((0, 1)).tolist()
    return _summary(
        alphas, log_probs, metrics.trend(metrics.share_of_first(log_probs).mean(1)) | {"mass": mass}
    )


def cost(measured: Table, alphas: Sequence[float]) -> Contents:
    costs = _values(measured, alphas)
    return _summary(alphas, costs, metrics.text_cost(costs))


def accuracy(measured: Table, alphas: Sequence[float]) -> Contents:
    correct = _values(measured, alphas)
    return _summary(alphas, correct, metrics.accuracy(correct))


def mentions(measured: Table, alphas: Sequence[float], patterns: Sequence[str]) -> Contents:
    texts = _values(measured, alphas)
    return _summary(alphas, texts, metrics.mention_rates(texts, patterns))


def samples(measured: Table, alphas: Sequence[float], rows: Sequence[str]) -> Contents:
    texts = _values(measured, alphas).tolist()
    repeated = np.mean([[metrics.repetition(text) for text in row] for row in texts], axis=0).tolist()
    shown = [{"prompt": prompt, "answers": answers} for prompt, answers in zip(rows, texts, strict=True)]
    return _summary(alphas, texts, {"repetition": repeated, "texts": shown})


def projection(residuals: Table, directions: Table, layers: Sequence[int]) -> Contents:
    """Held-out residuals under PCA and on the paired directions: points [framework, N, 2] for each layer."""
    shown, answered = [], residuals.read("answer_tokens").all(1)
    for layer in layers if answered.sum() > 1 else []:
        states = residuals.read("answer", layer=residuals.facts["layers"].index(layer))[answered].swapaxes(
            0, 1
        )
        pair = directions.read("pair")[directions.read("layer").tolist().index(layer)]
        paired, flat = states @ pair.T, states.reshape(-1, states.shape[-1])
        separation = roc_auc_score(np.repeat([1, 0], states.shape[1]), -np.diff(paired).ravel())
        pca = PCA(2, svd_solver="full").fit_transform(flat).reshape(paired.shape)
        shown.append(
            {"layer": layer, "pca": pca.tolist(), "paired": paired.tolist(), "auc": float(separation)}
        )
    return Contents(facts={"layers": shown})


def _values(measured: Table, alphas: Sequence[float]) -> np.ndarray:
    """[rows, V, ...]. The unsteered model is measured once, and stands for every α."""
    values = measured.read("value")
    values = values.astype(np.float64) if values.dtype.kind == "f" else values
    return values if values.shape[1] == len(alphas) else values.repeat(len(alphas), axis=1)


def _in_pairs(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, 2, *values.shape[1:])


def _summary(alphas: Sequence[float], items: Any, figures: dict[str, Any]) -> Contents:
    return Contents(facts={"alphas": alphas, "n": len(items), **figures})
