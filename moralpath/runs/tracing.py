"""The plan of the command `trace`, the jobs that it shares with a run, and the files of a trace."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from itertools import combinations
from typing import Any, cast

from moralpath.lazy import np
from moralpath.locate.joint_heads import joint_heads
from moralpath.locate.patching import recoveries
from moralpath.locate.tracing import head_words, ranking, stability
from moralpath.methods.base import unmet_need
from moralpath.pipeline import Job, Study, once_per_study
from moralpath.pipeline.jobs import with_dependencies
from moralpath.report.results import TraceResults
from moralpath.runs.folder import OutputFolder
from moralpath.runs.plan import Plan
from moralpath.version import VERSION

EFFECT_FILES = ("trace.csv", "trace.npz")


@dataclass(frozen=True)
class TraceJobs:
    """Holds the job that ranks the heads and units, and the jobs that verify and describe the ranking."""

    ranking: Job
    recoveries: dict[str, Job]
    stability: Job
    words: Job
    joint_heads: dict[str, Job]
    """These build a joint set of heads for each seed. The run's own seed comes first."""

    @property
    def jobs(self) -> list[Job]:
        return [
            self.ranking,
            *self.recoveries.values(),
            self.stability,
            self.words,
            *self.joint_heads.values(),
        ]

    def gather(self, plan: Plan) -> TraceResults:
        """Returns the trace's part of the results."""
        joint_sets = {seed: plan.facts(job)["heads"] for seed, job in self.joint_heads.items()}
        overlaps = list(plan.facts(self.stability)["pairs"])
        for seeds in combinations(joint_sets, 2):
            first, second = (joint_sets[seed] for seed in seeds)
            shared = sum(head in second for head in first)
            overlaps.append({"kind": "joint head", "top": len(first), "samples": seeds, "shared": shared})
        evidence = {
            "joint_heads": next(iter(joint_sets.values()), []),
            "words": plan.facts(self.words)["heads"],
            "patching": {wordings: plan.facts(job) for wordings, job in self.recoveries.items()},
            "common_dilemmas": plan.facts(self.stability)["common_dilemmas"],
            "stability": overlaps,
        }
        return cast(TraceResults, plan.facts(self.ranking) | evidence)


@once_per_study
def trace_jobs(study: Study, with_probes: bool, thorough: bool) -> TraceJobs:
    """Returns a trace's jobs. A thorough one compares several seeds, and builds joint sets of heads."""
    settings = study.config.trace
    seeds = [(study.config.seed + step) % 2**32 for step in range(settings.seeds if thorough else 1)]
    joint = {f"seed {seed}": joint_heads(study, seed) for seed in seeds if thorough and settings.rounds}
    patching = recoveries(study, with_probes, next(iter(joint.values()), None))
    return TraceJobs(ranking(study), patching, stability(study, seeds), head_words(study), joint)


class Tracing(Plan):
    """Plans the command `trace`, which fits no method."""

    @property
    def trace(self) -> TraceJobs:
        with_probes = self.config.trace.probes and not unmet_need(self.study, ("pair", "probes"))
        return trace_jobs(self.study, with_probes, thorough=True)

    def jobs(self) -> list[Job]:
        return with_dependencies([self.weights, *self.trace.jobs])

    def obstacle(self) -> str | None:
        reason = unmet_need(self.study, ("heads",))
        return f"Cannot trace. {reason}" if reason else super().obstacle()

    def check_outputs(self) -> None:
        """Raises an error now if the trace's files could not be written when it ends."""
        OutputFolder(self.config.out, "trace").check([*EFFECT_FILES, "trace.json", "trace.html"])

    def write_outputs(self, stages: Mapping[str, str]) -> dict[str, Any]:
        """Writes the effects, trace.json and trace.html, and returns what trace.json holds."""
        from moralpath.report.page import trace_page

        results = {
            "stages": stages,
            "model": self.model_description(),
            "frameworks": self.study.corpus.names,
            "split": self.config.evaluate.split,
            "trace": self.trace.gather(self),
        }
        text = json.dumps(results, indent=1)
        pages: dict[str, Any] = {
            "trace.json": text,
            "trace.html": trace_page(results, VERSION).encode(errors="replace"),
        }
        OutputFolder(self.config.out, "trace").write(effect_files(self, self.trace.ranking) | pages)
        return json.loads(text)


def effect_files(plan: Plan, ranking: Job) -> dict[str, Any]:
    """Returns trace.npz, with a ranking's arrays, and trace.csv, with a row for every head and unit."""
    arrays: dict[str, Any] = plan.store.stored(ranking).arrays()
    archive = BytesIO()
    np.savez(archive, **arrays)
    joint_ranks = {("head", *head): rank for rank, head in enumerate(_stored_joint_heads(plan), 1)}
    lines = ["kind,layer,index,effect,standard_error,rank,joint_rank\n"]
    for kind in [kind for kind in ("head", "unit") if f"{kind}_effect" in arrays]:
        effects, errors = arrays[f"{kind}_effect"], arrays[f"{kind}_effect_error"]
        order = np.unravel_index(np.argsort(-effects, axis=None, kind="stable"), effects.shape)
        columns = [column.tolist() for column in (*order, effects[order], errors[order])]
        for rank, (layer, index, effect, error) in enumerate(zip(*columns, strict=True), 1):
            joint_rank = joint_ranks.get((kind, layer, index), "")
            lines.append(f"{kind},{layer},{index},{effect:z.6g},{error:.3g},{rank},{joint_rank}\n")
    return {"trace.csv": "".join(lines), "trace.npz": archive.getvalue()}


def _stored_joint_heads(plan: Plan) -> list[list[int]]:
    """Returns the joint set that the command `trace` has found for these settings, if it has run."""
    job = joint_heads(plan.study, plan.config.seed) if plan.config.trace.rounds else None
    return plan.facts(job)["heads"] if job and plan.store.holds(job) else []
