"""Finds the paper's branch points: layers in which two frameworks share heads, but not FFN units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from moralpath import edits, maths
from moralpath.errors import FitError
from moralpath.lazy import np, torch
from moralpath.locate.probes import head_probes
from moralpath.locate.tracing import ranking
from moralpath.locate.weights import weight_facts
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found, once_per_study

Shuffle = Literal["labels", "heads"] | None
"""A control permutes the probes' labels, or puts as many random heads in place of the shared ones."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignedUnits(Job):
    """Marks the FFN units that are aligned with each framework's indicator token."""

    stage = "ffn"
    weights: Job
    gamma: float

    def compute(self, workbench: Workbench) -> Contents:
        aligned = maths.aligned_units(workbench.tensor(self.weights, "ffn_scores"), self.gamma)
        return Contents({"aligned": Array(aligned, "framework layer unit")})


@dataclass(frozen=True, eq=False, kw_only=True)
class BranchPoints(Job):
    """Applies the thresholds to the probes' scores and the aligned units."""

    stage = "branches"
    first: Job
    second: Job
    ffn: Job | None
    """It is None if the model has no fixed units. Every layer with a shared head is then a branch point."""
    gamma: float
    quantile: bool
    tau: float
    shuffle_seed: int | None

    def compute(self, workbench: Workbench) -> Contents:
        scores = torch.stack([workbench.tensor(probes, "score") for probes in (self.first, self.second)])
        heads = maths.relevant_heads(scores, self.gamma, self.quantile)
        shared = heads.all(0)
        units = torch.zeros(2, len(shared), 1, dtype=torch.bool)
        if self.ffn:
            units = workbench.tensor(self.ffn, "aligned")
        is_branch = maths.branch_points(heads, units, self.tau if self.ffn else math.inf)[:, None]
        overlap = maths.jaccard(*units)
        hidden = shared & is_branch
        if self.shuffle_seed is not None:
            hidden = torch.tensor(np.random.default_rng(self.shuffle_seed).permuted(hidden.numpy(), axis=1))
        return _control_contents(
            hidden,
            maths.exclusive_units(units) & is_branch,
            overlap if self.ffn else None,
            scores=scores.tolist(),
            shared_heads=shared.nonzero().tolist(),
            least_jaccard=min(overlap[shared.any(1)].tolist(), default=None),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class BinaryControlEdit(Job):
    """Keeps only the chosen heads and units, so that thresholds which choose the same ones rerun nothing."""

    stage = "branches"
    points: Job
    layers: list[int]
    """Finding these raises FitError if there is no branch point."""

    def compute(self, workbench: Workbench) -> Contents:
        heads, units = (workbench.tensor(self.points, name) for name in ("shared", "exclusive"))
        return _control_contents(heads, units, maths.jaccard(*units))


@dataclass(frozen=True, eq=False, kw_only=True)
class TracedPoints(Job):
    """Takes the heads that tracing ranks highest, and the highest units in their layers, as branch points.

    A unit belongs to the framework under which it is the more active.
    """

    stage = "branches"
    ranking: Job
    head_share: float
    unit_share: float

    def compute(self, workbench: Workbench) -> Contents:
        head_effect = workbench.tensor(self.ranking, "head_effect")
        unit_effect = workbench.tensor(self.ranking, "unit_effect")
        heads = maths.top_k_mask(head_effect, maths.share_of(head_effect.numel(), self.head_share))
        candidates = heads.any(1, keepdim=True).expand_as(unit_effect)
        count = maths.share_of(int(candidates.sum()), self.unit_share)
        units = maths.top_k_mask(unit_effect.masked_fill(~candidates, -torch.inf), count)
        leans_first = workbench.tensor(self.ranking, "unit_lean") > 0
        exclusive = torch.stack([units & leans_first, units & ~leans_first])
        return _control_contents(heads, exclusive, maths.jaccard(*exclusive))


def _control_contents(
    heads: torch.Tensor, units: torch.Tensor, overlap: torch.Tensor | None, **facts: Any
) -> Contents:
    """Returns binary control's edit, with a description of each of its layers as the fact `points`.

    It hides `heads` [layers, heads] from `units` [2, layers, units]. `overlap` [layers] is the Jaccard index.
    """
    points = [
        {
            "layer": layer,
            "shared_heads": heads[layer].nonzero()[:, 0].tolist(),
            "unit_ratios": [None, None] if overlap is None else units[:, layer].float().mean(1).tolist(),
            "jaccard": None if overlap is None else float(overlap[layer]),
        }
        for layer in heads.any(1).nonzero()[:, 0].tolist()
    ]
    arrays = {"shared": Array(heads, "layer head"), "exclusive": Array(units, "framework layer unit")}
    return Contents(arrays, {**edits.BinaryControl(heads, units).contents().facts, "points": points, **facts})


@once_per_study
def branch_points(study: Study, shuffle: Shuffle) -> Job:
    """Returns the job that finds the branch points, or those of a shuffled control."""
    thresholds = study.config.branches
    first, second = head_probes(study, shuffle == "labels")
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
    """Returns whether this job finds the branch points with nothing shuffled."""
    return isinstance(job, BranchPoints) and job.label == "points"


def layers_in(facts: Mapping[str, Any], shuffle: Shuffle = None) -> list[int]:
    """Returns the layers of the branch points in a job's facts, and raises FitError if there is none."""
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
    """Returns a placeholder for the layers of the branch points."""
    return found(branch_points(study, shuffle), lambda facts: layers_in(facts, shuffle))


@once_per_study
def binary_control(study: Study, shuffle: Shuffle) -> Job:
    """Returns the job that stores binary control at the paper's branch points."""
    points = branch_points(study, shuffle)
    layers = branch_layers(study, shuffle)
    return BinaryControlEdit(label=f"{points.label} control", points=points, layers=layers)


@once_per_study
def traced_control(study: Study) -> Job:
    """Returns the job that stores binary control at the heads and units that tracing finds."""
    trace = study.config.trace
    return TracedPoints(
        label="traced", ranking=ranking(study), head_share=trace.head_share, unit_share=trace.unit_share
    )
