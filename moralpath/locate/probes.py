"""The heads' outputs on each framework's probe set, and how well each head predicts its labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from moralpath.data.prompts import ProbeRow
from moralpath.locate.weights import all_layers
from moralpath.pipeline.jobs import Job, LoopJob
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench

if TYPE_CHECKING:
    from lightning import LightningModule


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadOutputs(LoopJob):
    stage = "heads"

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import HeadExtraction

        return HeadExtraction(workbench.model)


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadProbes(LoopJob):
    """Its rows are layers. With a `shuffle_seed` the labels are permuted, as a control."""

    stage = "probes"
    heads: Job
    folds: int
    penalty: float
    shuffle_seed: int | None

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import ProbeFitting

        return ProbeFitting(workbench.stored(self.heads), self.folds, self.penalty, self.shuffle_seed)


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedHeadProbes(HeadProbes):
    """Where some groups of rows share a sentence, and so must share a fold."""

    joined: Mapping[str, str]

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import ProbeFitting

        return ProbeFitting(
            workbench.stored(self.heads), self.folds, self.penalty, self.shuffle_seed, self.joined
        )


@once_per_study
def _probe_sets(study: Study) -> list[tuple[list[ProbeRow], dict[str, str]]]:
    return [study.corpus.probe_set(framework) for framework in study.corpus.frameworks]


@once_per_study
def head_outputs(study: Study) -> list[Job]:
    """One job for each framework."""
    return [
        HeadOutputs(label=name, model=study.model, rows=rows, chunk=64)
        for name, (rows, _) in zip(study.corpus.names, _probe_sets(study), strict=True)
    ]


@once_per_study
def head_probes(study: Study, shuffled: bool = False) -> list[Job]:
    """One job for each framework."""
    return [
        (partial(JoinedHeadProbes, joined=joined) if joined else HeadProbes)(
            label=heads.label + " shuffled" * shuffled,
            rows=all_layers(study),
            chunk=8,
            heads=heads,
            folds=study.config.probes.folds,
            penalty=study.config.probes.penalty,
            shuffle_seed=study.config.seed if shuffled else None,
        )
        for heads, (_, joined) in zip(head_outputs(study), _probe_sets(study), strict=True)
    ]
