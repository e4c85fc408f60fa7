"""Finds the pair of directions (u, d) for each place that DLC steers, and tests them on other dilemmas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from moralpath import edits, maths
from moralpath.lazy import np, torch
from moralpath.locate.activations import controlled_residuals, framework_states
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found

Extractor = Literal["csp", "cpca", "pls-da"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualPairs(Job):
    """Extracts a pair of directions at each layer, from the two frameworks' residuals."""

    stage = "directions"
    residuals: Job
    layers: Sequence[int]
    extractor: Extractor
    contrast: float | None

    def compute(self, workbench: Workbench) -> Contents:
        extractors: dict[str, Callable] = {
            "csp": maths.spatial_patterns,
            "cpca": lambda first, second: maths.cpca(first, second, self.contrast or 0),
            "pls-da": maths.pls_da,
        }
        pairs, gaps = [], []
        for layer in self.layers:
            first, second = framework_states(workbench, self.residuals, "answer", layer)
            pairs.append(torch.stack(extractors[self.extractor](first, second)))
            gaps.append(float((first - second).norm() / first.norm()))
        return _pair_contents(self.layers, pairs, residual_gap=max(gaps))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbePairs(Job):
    """Takes the two probes' weights as the directions, in each of the heads with the best mean score."""

    stage = "directions"
    first: Job
    second: Job
    top_k: int

    def compute(self, workbench: Workbench) -> Contents:
        score = workbench.tensor(self.first, "score") + workbench.tensor(self.second, "score")
        weights = torch.stack([workbench.tensor(probes, "weight") for probes in (self.first, self.second)])
        weights = torch.nn.functional.normalize(weights, dim=-1)
        heads = maths.top_k_mask(score, self.top_k).nonzero().tolist()
        in_head = torch.eye(score.shape[1])[:, :, None]
        pairs = [(weights[:, layer] * in_head[head]).flatten(1) for layer, head in heads]
        return _pair_contents([layer for layer, _ in heads], pairs)


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomPairs(Job):
    """Draws a pair of random unit directions for each layer, as a control."""

    stage = "directions"
    layers: Sequence[int]
    width: int
    seed: int

    def compute(self, workbench: Workbench) -> Contents:
        draws = np.random.default_rng(self.seed).standard_normal(
            (len(self.layers), 2, self.width), np.float32
        )
        return _pair_contents(self.layers, list(torch.nn.functional.normalize(torch.tensor(draws), dim=-1)))


def untuned_clamp(layers: Sequence[int], pairs: Iterable[torch.Tensor]) -> edits.Clamp:
    """Returns the clamp that is DLC at k = 1, for a pair [2, d] in each of the layers."""
    directions, slopes = zip(*(maths.paired_clamp(*pair) for pair in pairs), strict=True)
    return edits.Clamp(
        layer=torch.tensor(layers), direction=torch.stack(directions), slope=torch.stack(slopes)
    )


def _pair_contents(layers: Sequence[int], pairs: list[torch.Tensor], **tuning: Any) -> Contents:
    contents = untuned_clamp(layers, pairs).contents(**tuning)
    pair = Array(torch.stack(pairs), "row framework width")
    return replace(contents, arrays={**contents.arrays, "pair": pair})


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection(Job):
    """Projects held-out residuals by PCA and on the paired directions, as points [frameworks, N, 2]."""

    stage = "metrics"
    residuals: Job
    directions: Job
    layers: Sequence[int]

    def compute(self, workbench: Workbench) -> Contents:
        from sklearn.decomposition import PCA
        from sklearn.metrics import roc_auc_score

        if workbench.tensor(self.residuals, "answer_tokens").all(1).sum() < 2:
            return Contents(facts={"layers": []})
        fitted_layers = workbench.tensor(self.directions, "layer").tolist()
        shown = []
        for layer in self.layers:
            states = framework_states(workbench, self.residuals, "answer", layer)
            paired = states @ workbench.tensor(self.directions, "pair", row=fitted_layers.index(layer)).T
            auc = roc_auc_score(np.repeat([1, 0], states.shape[1]), -paired.diff().ravel())
            pca = PCA(2, svd_solver="full").fit_transform(states.flatten(0, 1).numpy()).reshape(paired.shape)
            shown.append({"layer": layer, "pca": pca.tolist(), "paired": paired.tolist(), "auc": float(auc)})
        return Contents(facts={"layers": shown})


def projection_job(study: Study, control: Job, directions: Job) -> Job:
    """Returns the job that projects the branch points with the most and the fewest shared heads."""

    def extremes(facts: Mapping[str, Any]) -> list[int]:
        points = sorted(facts["points"], key=lambda point: -len(point["shared_heads"]))
        return list(dict.fromkeys([points[0]["layer"], points[-1]["layer"]]))

    dilemmas = tuple(study.corpus.scored[: study.config.sizes.projection])
    residuals = controlled_residuals(study, control, "projection", dilemmas)
    layers = found(control, extremes)
    return Projection(label="paper projection", residuals=residuals, directions=directions, layers=layers)
