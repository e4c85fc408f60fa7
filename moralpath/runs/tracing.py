"""A trace with its evidence, as part of a run or by itself, and its files."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from moralpath.errors import MoralpathError
from moralpath.locate.joint_heads import joint_heads
from moralpath.locate.patching import recoveries
from moralpath.locate.tracing import head_words, ranking, stability
from moralpath.methods.base import unmet_need
from moralpath.pipeline.graph import with_dependencies
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study, once_per_study
from moralpath.report.results import TraceResults
from moralpath.runs.folder import check_folder
from moralpath.runs.plan import Plan
from moralpath.version import VERSION
from stores import Stored
from stores.files import write_file


@dataclass(frozen=True)
class TraceGoals:
    """The ranking of the components, and the jobs that test and describe it."""

    ranking: Job
    recoveries: dict[str, Job]
    stability: Job
    words: Job
    joint: dict[str, Job]
    """By seed, the run's own first."""

    @property
    def jobs(self) -> list[Job]:
        return [self.ranking, *self.recoveries.values(), self.stability, self.words, *self.joint.values()]

    def gather(self, plan: Plan) -> TraceResults:
        joint = {seed: plan.facts(job)["heads"] for seed, job in self.joint.items()}
        shared_by_joint = [
            {
                "kind": "joint head",
                "top": len(a),
                "samples": [one, other],
                "shared": sum(head in b for head in a),
            }
            for (one, a), (other, b) in combinations(joint.items(), 2)
        ]
        evidence = {
            "joint_heads": next(iter(joint.values()), []),
            "words": plan.facts(self.words)["heads"],
            "patching": {wordings: plan.facts(job) for wordings, job in self.recoveries.items()},
            "common_dilemmas": plan.facts(self.stability)["common_dilemmas"],
            "stability": plan.facts(self.stability)["pairs"] + shared_by_joint,
        }
        return cast(TraceResults, plan.facts(self.ranking) | evidence)


@once_per_study
def trace_goals(study: Study, with_probes: bool, thorough: bool) -> TraceGoals:
    """A thorough trace compares several seeds, and builds a joint set of heads for each."""
    config = study.config
    seeds = [(config.seed + step) % 2**32 for step in range(config.trace.seeds if thorough else 1)]
    joint = {f"seed {seed}": joint_heads(study, seed) for seed in seeds if thorough and config.trace.rounds}
    patching = recoveries(study, with_probes, next(iter(joint.values()), None))
    return TraceGoals(ranking(study), patching, stability(study, seeds), head_words(study), joint)


class Tracing(Plan):
    """The agenda of the command `trace`, which fits no method."""

    @property
    def goals(self) -> TraceGoals:
        with_probes = self.config.trace.probes and not unmet_need(self.study, ("pair", "probes"))
        return trace_goals(self.study, with_probes, thorough=True)

    def jobs(self) -> list[Job]:
        return with_dependencies([self.weights, *self.goals.jobs])

    def obstacle(self) -> MoralpathError | None:
        reason = unmet_need(self.study, ("heads",))
        return MoralpathError(f"Cannot trace. {reason}") if reason else super().obstacle()

    def check_outputs(self) -> Path:
        return check_folder(self.config.out, ("trace.csv", "trace.npz", "trace.json", "trace.html"))

    def write_outputs(self, stages: Mapping[str, str]) -> dict[str, Any]:
        """Write the effects, trace.json and trace.html, and return what trace.json holds."""
        from moralpath.report.page import trace_page

        out, trace = self.check_outputs(), self.goals.gather(self)
        results = {
            "stages": stages,
            "model": self.model_facts(),
            "frameworks": self.study.corpus.names,
            "split": self.config.evaluate.split,
            "trace": trace,
        }
        write_effects(self.store.stored(self.goals.ranking), trace["joint_heads"], out)
        write_file(out / "trace.json", text := json.dumps(results, indent=1))
        write_file(out / "trace.html", trace_page(results, VERSION).encode(errors="replace"))
        return json.loads(text)


def stored_joint_heads(plan: Plan) -> list[list[int]]:
    """Those that the command `trace` has found for these settings, if it has run."""
    job = joint_heads(plan.study, plan.config.seed) if plan.config.trace.rounds else None
    return plan.facts(job)["heads"] if job and plan.store.holds(job) else []


def write_effects(stored: Stored, joint: Sequence[Sequence[int]], out: Path) -> None:
    """From a ranking, trace.npz with its arrays and trace.csv with a row for every component."""
    import numpy as np

    arrays: dict[str, Any] = stored.arrays()
    np.savez(packed := io.BytesIO(), **arrays)
    lines = ["kind,layer,index,effect,standard_error,rank,joint_rank\n"]
    in_joint = defaultdict(str, {("head", *head): str(rank) for rank, head in enumerate(joint, 1)})
    for kind in (kind for kind in ("head", "unit") if f"{kind}_effect" in arrays):
        effect, error = arrays[f"{kind}_effect"], arrays[f"{kind}_effect_error"]
        place = np.unravel_index(np.argsort(-effect, axis=None, kind="stable"), effect.shape)
        columns = (column.tolist() for column in (*place, effect[place], error[place]))
        lines += [
            f"{kind},{layer},{index},{nats:z.6g},{spread:.3g},{rank},{in_joint[kind, layer, index]}\n"
            for rank, (layer, index, nats, spread) in enumerate(zip(*columns, strict=True), 1)
        ]
    write_file(out / "trace.csv", "".join(lines))
    write_file(out / "trace.npz", packed.getvalue())
