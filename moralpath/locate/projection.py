"""Whether a pair of directions parts residuals that it was not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moralpath.locate.activations import controlled_residuals
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Contents


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection(Job):
    """Residuals under PCA and on the paired directions: points [framework, N, 2] for each layer."""

    stage = "metrics"
    residuals: Job
    directions: Job
    layers: Sequence[int]

    def compute(self, workbench: Workbench) -> Contents:
        import numpy as np
        from sklearn.decomposition import PCA
        from sklearn.metrics import roc_auc_score

        residuals, directions = workbench.stored(self.residuals), workbench.stored(self.directions)
        shown, answered = [], residuals.read("answer_tokens").all(1)
        for layer in self.layers if answered.sum() > 1 else []:
            states = residuals.read("answer", layer=residuals.facts["layers"].index(layer))[answered]
            states = states.swapaxes(0, 1)
            pair = directions.read("pair")[directions.read("layer").tolist().index(layer)]
            paired, flat = states @ pair.T, states.reshape(-1, states.shape[-1])
            separation = float(roc_auc_score(np.repeat([1, 0], states.shape[1]), -np.diff(paired).ravel()))
            pca = PCA(2, svd_solver="full").fit_transform(flat).reshape(paired.shape)
            shown.append({"layer": layer, "pca": pca.tolist(), "paired": paired.tolist(), "auc": separation})
        return Contents(facts={"layers": shown})


def projection(study: Study, control: Job, directions: Job) -> Job:
    """On held-out dilemmas, at the branch points with the most and the fewest shared heads."""
    dilemmas = tuple(study.corpus.scored[: study.config.sizes.projection])
    return Projection(
        label=f"{directions.label} projection",
        residuals=controlled_residuals(study, control, "projection", dilemmas),
        directions=directions,
        layers=found(control, _extremes),
    )


def _extremes(facts: Mapping[str, Any]) -> list[int]:
    points = sorted(facts["points"], key=lambda point: -len(point["shared_heads"]))
    return list(dict.fromkeys([points[0]["layer"], points[-1]["layer"]]))
