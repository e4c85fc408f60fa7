"""Branch points whose heads and units come from tracing, for the paper's method at its best."""

from dataclasses import dataclass

from moralpath import maths
from moralpath.locate.branch_points import branch_contents
from moralpath.locate.tracing import ranking
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Contents


@dataclass(frozen=True, eq=False, kw_only=True)
class TracedPoints(Job):
    """The strongest heads, and in their layers the strongest units. Its entry is an edit of binary control.

    A unit belongs to the framework under which it is the more active.
    """

    stage = "branches"
    ranking: Job
    head_share: float
    unit_share: float

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        head_effect, unit_effect = (
            workbench.tensor(self.ranking, f"{kind}_effect") for kind in ("head", "unit")
        )
        heads = maths.top_k_mask(head_effect, share_of(head_effect.numel(), self.head_share))
        candidates = heads.any(1, keepdim=True).expand_as(unit_effect)
        units = maths.top_k_mask(
            unit_effect.masked_fill(~candidates, -torch.inf), share_of(int(candidates.sum()), self.unit_share)
        )
        leans_first = workbench.tensor(self.ranking, "unit_lean") > 0
        return branch_contents(
            heads, torch.stack([units & leans_first, units & ~leans_first]), torch.zeros(len(heads)), {}
        )


def share_of(total: int, share: float) -> int:
    """Rounded down, but at least one."""
    return max(1, int(total * share + 1e-9))


@once_per_study
def traced_control(study: Study) -> Job:
    trace = study.config.trace
    return TracedPoints(
        label="traced", ranking=ranking(study), head_share=trace.head_share, unit_share=trace.unit_share
    )
