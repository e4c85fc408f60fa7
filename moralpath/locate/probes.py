"""Records the heads' outputs on each framework's probe set, and scores how well each predicts the labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from moralpath import engine, maths
from moralpath.lazy import np, torch
from moralpath.locate.weights import all_layers
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, once_per_study
from stores import Stored


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadOutputs(Job):
    """Stores every head's output at the last token of each probe prompt."""

    stage = "heads"

    def compute(self, workbench: Workbench) -> Contents:
        model = workbench.model
        prompts, labels, groups = zip(*self.rows, strict=True)
        heads = engine.head_outputs(model.packed, [model.chat.encode(prompt) for prompt in prompts])
        arrays = {
            "heads": Array(heads, "row layer head feature", split="layer"),
            "label": Array(labels, "row"),
            "group": Array(groups, "row"),
            "prompt": Array([prompt.text for prompt in prompts], "row"),
        }
        return Contents(arrays)


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadProbes(Job):
    """Fits cross-validated ridge probes on every head. Its rows are layers, which it reads one at a time."""

    stage = "probes"
    heads: Job
    folds: int
    penalty: float
    joined: Mapping[str, str]
    """This maps a group of rows to another with which it shares a sentence, and so must share a fold."""
    shuffle_seed: int | None
    """If it is set, the labels are permuted, as a control."""

    def compute(self, workbench: Workbench) -> Contents:
        labels = workbench.tensor(self.heads, "label")
        if self.shuffle_seed is not None:
            labels = labels[np.random.default_rng(self.shuffle_seed).permutation(len(labels))]
        folds = self.folds_of(workbench.stored(self.heads))
        device = "cpu" if workbench.device.type == "mps" else workbench.device  # MPS has no float64.
        scores, weights = [], []
        for layer in self.rows:
            features = workbench.tensor(self.heads, "heads", layer=layer).to(device)
            scores.append(maths.probe_scores(features, labels, folds, self.penalty).cpu())
            weights.append(maths.probe_weights(features, labels, self.penalty).cpu())
        score = Array(torch.stack(scores), "layer head")
        return Contents({"score": score, "weight": Array(torch.stack(weights), "layer head feature")})

    def folds_of(self, heads: Stored) -> torch.Tensor:
        """Returns the fold of each row of the stored heads."""
        groups = [self.joined.get(group, group) for group in heads.read("group").tolist()]
        return maths.grouped_folds(groups, self.folds)


@once_per_study
def head_probes(study: Study, shuffled: bool) -> list[Job]:
    """Returns the job that fits the probes, for each framework."""
    config = study.config
    if shuffled:
        changes: dict[str, Any] = {"shuffle_seed": config.seed}
        return [replace(job, label=f"{job.label} shuffled", **changes) for job in head_probes(study, False)]
    jobs: list[Job] = []
    for framework in study.corpus.frameworks:
        rows, joined = study.corpus.probe_set(framework)
        probes = HeadProbes(
            label=framework.name,
            rows=all_layers(study),
            chunk=8,
            heads=HeadOutputs(label=framework.name, model=study.model, rows=rows, chunk=64),
            folds=config.probes.folds,
            penalty=config.probes.penalty,
            joined=joined,
            shuffle_seed=None,
        )
        jobs.append(probes)
    return jobs
