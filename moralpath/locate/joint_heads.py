"""Finds a small set of heads that together carry most of a stance.

A late head's effect is partly what an earlier head told it, so the strongest heads overlap. Here a few are
chosen, those are really patched, and the rest are attributed again for what they have left to add.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.lazy import torch
from moralpath.locate.tracing import attribution
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, found, once_per_study

Heads = Sequence[Sequence[int]]
"""Each head is given by its layer, and its index in that layer."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FurtherEffects(Job):
    """Stores every head's effect on the stance while the `patched` heads are really patched."""

    stage = "trace"
    patched: Heads

    def compute(self, workbench: Workbench) -> Contents:
        layout = workbench.model.packed.layout
        patched = maths.mask_of(self.patched, (len(layout.blocks), layout.heads))
        batches = engine.Contrast.batches(workbench.model, self.rows)
        effects = torch.cat([engine.further_effects(batch, patched) for batch in batches])
        return Contents({"head_effect": Array(effects, "row layer head")})


@dataclass(frozen=True, eq=False, kw_only=True)
class JointHeads(Job):
    """Adds the `count` strongest other heads to those already `chosen`, and stores all as `heads`."""

    stage = "trace"
    effects: Job
    chosen: Heads
    count: int

    def compute(self, workbench: Workbench) -> Contents:
        ranked = maths.ranked_places(workbench.tensor(self.effects, "head_effect").mean(0))
        others = [head for head in ranked.tolist() if head not in self.chosen]
        return Contents(facts={"heads": [*self.chosen, *others[: self.count]]})


@once_per_study
def joint_heads(study: Study, seed: int) -> Job:
    """Returns the job of the last round that builds the joint set, on the dilemmas of this seed."""
    first = attribution(study, seed)
    count, *later_counts = study.config.trace.rounds
    job = JointHeads(label=f"joint 1 seed {seed}", effects=first, chosen=[], count=count)
    for number, count in enumerate(later_counts, 2):
        label = f"joint {number} seed {seed}"
        chosen = found(job, lambda facts: facts["heads"])
        effects = FurtherEffects(label=label, model=study.model, rows=first.rows, chunk=8, patched=chosen)
        job = JointHeads(label=label, effects=effects, chosen=chosen, count=count)
    return job
