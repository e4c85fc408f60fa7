"""What a run would compute, and why."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from moralpath.pipeline.fitting import Pending
from moralpath.pipeline.graph import Cache, Job
from moralpath.pipeline.plan import Plan
from moralpath.stages import STAGES
from stores.chunks import missing_rows


class StageStatus(NamedTuple):
    stage: str
    state: str
    why: str


def status(plan: Plan) -> Iterator[StageStatus]:
    jobs, waiting_for = plan.jobs(), None
    for stage in STAGES:
        own = _report(plan) if stage == "report" else [job for job in jobs if job.stage == stage]
        if missing := [job for job in own if not plan.cache.holds(job)]:
            count = f"{len(missing)} of {len(own)} jobs; " if len(own) > 1 else ""
            yield StageStatus(stage, "to run", f"{count}{missing[0].label}: {_why(missing[0], plan.cache)}")
            waiting_for = waiting_for or (stage if stage in ("weights", "branches") else None)
        elif waiting_for and not (own and stage in ("heads", "ffn", "probes", "gradients")):
            yield StageStatus(stage, "undecided", f"depends on what stage {waiting_for} finds")
        elif own:
            yield StageStatus(stage, "cached", "")
        elif stage == "report" and not plan.obstacle:
            yield StageStatus(stage, "to run", "the results will change")


def _report(plan: Plan) -> list[Job]:
    try:
        return [] if plan.obstacle else [plan.report()]
    except Pending:
        return []


def _why(job: Job, cache: Cache) -> str:
    chunks = cache.chunks(job)
    if any(not chunk.stored and cache.store.has(job.stage, chunk.key) for chunk in chunks):
        return "an entry is damaged"
    if any(chunk.stored for chunk in chunks):
        return f"{missing_rows(chunks)} of {chunks[-1].stop} rows are new"
    if waiting := [earlier for earlier in job.inputs.values() if not cache.holds(earlier)]:
        return f"follows stage {waiting[0].stage}"
    stored = (entry.provenance for entry in cache.store.entries(job.stage))
    relatives = [
        origin
        for origin in stored
        if origin.get("label") == job.label and origin["model"] == job.origin["model"]
    ]
    if not relatives:
        return "not computed yet" + " for this model" * bool(job.model)
    before, now = max(relatives, key=lambda origin: origin["created"]), json.loads(json.dumps(job.origin))
    changed = [
        name
        for part in ("settings", "inputs")
        for name in now[part]
        if now[part][name] != before[part].get(name)
    ]
    otherwise = "its rows" if now["version"] == before["version"] else "its code"
    return f"changed: {', '.join(changed) or otherwise}"
