"""A small set of heads that carries the most together.

A late head's effect is partly what an earlier head told it, so the strongest heads overlap. Here a few are
chosen, those are really patched, and the rest are attributed again for what they have left to add.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from moralpath.locate.tracing import attribution
from moralpath.pipeline.jobs import Job, LoopJob, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Contents

if TYPE_CHECKING:
    from lightning import LightningModule

Heads = Sequence[Sequence[int]]
"""Each one's layer, and its number there."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FurtherEffects(LoopJob):
    stage = "trace"
    patched: Heads

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import FurtherAttribution

        return FurtherAttribution(workbench.model, self.patched)


@dataclass(frozen=True, eq=False, kw_only=True)
class JointHeads(Job):
    """Its fact `heads` is those that were `chosen` before, and then the strongest of the others."""

    stage = "trace"
    effects: Job
    chosen: Heads
    count: int

    def compute(self, workbench: Workbench) -> Contents:
        effect = workbench.tensor(self.effects, "head_effect").mean(0)
        order = effect.flatten().argsort(descending=True, stable=True).tolist()
        others = [head for flat in order if (head := list(divmod(flat, effect.shape[1]))) not in self.chosen]
        return Contents(facts={"heads": [*self.chosen, *others[: self.count]]})


@once_per_study
def joint_heads(study: Study, seed: int) -> Job:
    """On the dilemmas of this seed's attribution."""
    first, (count, *later) = attribution(study, seed), study.config.trace.rounds
    job = JointHeads(label=f"joint 1 seed {seed}", effects=first, chosen=[], count=count)
    for number, count in enumerate(later, 2):
        chosen, label = found(job, lambda facts: facts["heads"]), f"joint {number} seed {seed}"
        effects = FurtherEffects(
            label=label, model=study.model, rows=first.rows, chunk=first.chunk, patched=chosen
        )
        job = JointHeads(label=label, effects=effects, chosen=chosen, count=count)
    return job
