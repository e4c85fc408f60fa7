"""The paper's branch points: layers whose heads are shared, and whose FFN units diverge."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from moralpath import edits, maths
from moralpath.errors import FitError
from moralpath.locate.probes import head_probes
from moralpath.locate.weights import weight_facts
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

if TYPE_CHECKING:
    from torch import Tensor

Shuffle = Literal["labels", "heads"] | None
"""For a control: the probes' labels are permuted, or the shared heads give way to as many random ones."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignedUnits(Job):
    """The FFN units that are aligned with each framework's indicator token."""

    stage = "ffn"
    weights: Job
    gamma: float

    def compute(self, workbench: Workbench) -> Contents:
        aligned = maths.aligned_units(workbench.tensor(self.weights, "ffn_scores"), self.gamma)
        return Contents({"aligned": Array(aligned, "framework layer unit")})


@dataclass(frozen=True, eq=False, kw_only=True)
class BranchPoints(Job):
    """Its entry is also the edit of binary control."""

    stage = "branches"
    first: Job
    second: Job
    ffn: Job | None
    """None where the model has no fixed units. Every layer with a shared head is then a branch point."""
    gamma: float
    quantile: bool
    tau: float
    shuffle_seed: int | None

    def compute(self, workbench: Workbench) -> Contents:
        import numpy as np
        import torch

        scores = torch.stack([workbench.tensor(probes, "score") for probes in (self.first, self.second)])
        heads = maths.relevant_heads(scores, self.gamma, self.quantile)
        units = (
            workbench.tensor(self.ffn, "aligned")
            if self.ffn
            else torch.zeros(*heads.shape[:2], 1, dtype=torch.bool)
        )
        is_branch, overlap = (
            maths.branch_points(heads, units, self.tau if self.ffn else 2)[:, None],
            maths.jaccard(*units),
        )
        hidden = heads.all(0) & is_branch
        if self.shuffle_seed is not None:
            hidden = torch.tensor(np.random.default_rng(self.shuffle_seed).permuted(hidden.numpy(), axis=1))
        facts = {
            "scores": scores.tolist(),
            "shared_heads": heads.all(0).nonzero().tolist(),
            "least_jaccard": min(overlap[heads.all(0).any(1)].tolist(), default=None),
        }
        contents = branch_contents(hidden, maths.exclusive_units(units) & is_branch, overlap, facts)
        for point in () if self.ffn else contents.facts["points"]:
            point.update(unit_ratios=[None, None], jaccard=None)
        return contents


def branch_contents(heads: Tensor, units: Tensor, overlap: Tensor, facts: Mapping[str, Any]) -> Contents:
    """From the `heads` [layers, heads] to hide, each framework's own `units` [2, layers, units], and their
    Jaccard `overlap` [layers]."""
    points = [
        {
            "layer": layer,
            "shared_heads": heads[layer].nonzero()[:, 0].tolist(),
            "unit_ratios": units[:, layer].float().mean(1).tolist(),
            "jaccard": float(overlap[layer]),
        }
        for layer in heads.any(1).nonzero()[:, 0].tolist()
    ]
    return Contents(
        {"shared": Array(heads, "layer head"), "exclusive": Array(units, "framework layer unit")},
        {
            **edits.BinaryControl(heads, units).contents().facts,
            "points": points,
            **facts,
        },
    )


@once_per_study
def branch_points(study: Study, shuffle: Shuffle) -> Job:
    thresholds, (first, second) = study.config.branches, head_probes(study, shuffle == "labels")
    units = AlignedUnits(label="units", weights=weight_facts(study), gamma=thresholds.gamma_ffn)
    return BranchPoints(
        label=f"shuffled {shuffle}" if shuffle else "points",
        first=first,
        second=second,
        ffn=units if "units" in study.offers else None,
        gamma=thresholds.gamma_attn,
        quantile=thresholds.quantile,
        tau=thresholds.tau,
        shuffle_seed=study.config.seed if shuffle == "heads" else None,
    )


def is_paper_branch_points(job: Job) -> bool:
    """Whether it is the job that finds the branch points, with nothing shuffled."""
    return isinstance(job, BranchPoints) and job.label == "points"


def layers_in(facts: Mapping[str, Any], shuffle: Shuffle = None) -> list[int]:
    """The layers of the branch points, of which there must be one."""
    if facts["points"]:
        return [point["layer"] for point in facts["points"]]
    start = f"The thresholds leave no branch point{f' with shuffled {shuffle}' if shuffle else ''}"
    if facts["least_jaccard"] is None:
        raise FitError(f"{start}: no head is relevant to both frameworks. Lower --branches.gamma_attn.")
    raise FitError(
        f"{start}: where heads are shared, the FFN units overlap by {facts['least_jaccard']:.2f} or more. "
        "Raise --branches.tau above that, or change --branches.gamma_ffn."
    )


def branch_layers(study: Study, shuffle: Shuffle = None) -> list[int]:
    return found(branch_points(study, shuffle), lambda facts: layers_in(facts, shuffle))


@dataclass(frozen=True, eq=False, kw_only=True)
class BinaryControlEdit(Job):
    """Keeps only the chosen heads and units, so that thresholds which choose the same ones rerun nothing."""

    stage = "branches"
    points: Job
    layers: list[int]
    """Finding these raises FitError if there is no branch point."""

    def compute(self, workbench: Workbench) -> Contents:
        points = workbench.stored(self.points)
        arrays = {
            name: Array(points.read(name), " ".join(points.entries[0].dims(name))) for name in points.names
        }
        return Contents(arrays, {name: points.facts[name] for name in ("edit", "tuning", "points")})


@once_per_study
def binary_control(study: Study, shuffle: Shuffle) -> Job:
    points = branch_points(study, shuffle)
    return BinaryControlEdit(
        label=f"{points.label} control", points=points, layers=branch_layers(study, shuffle)
    )
