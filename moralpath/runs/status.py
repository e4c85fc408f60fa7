"""What a run would compute, and why."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moralpath.pipeline.graph import JobStore, with_dependencies
from moralpath.pipeline.jobs import STAGES, Job
from moralpath.runs.experiment import Experiment
from moralpath.runs.results import report_job
from stores.chunks import missing_rows


class StageStatus(NamedTuple):
    stage: str
    state: str
    why: str


def status(experiment: Experiment) -> Iterator[StageStatus]:
    store, report, blocked = experiment.store, report_job(experiment), experiment.obstacle()
    jobs = [*experiment.jobs(), *([report] if report else [])]
    if blocked:  # Nothing will run, so only what was found on the way counts.
        jobs = [
            job
            for job in with_dependencies(goals.fitted for goals in experiment.goals.values())
            if not store.obstacle([job]) and store.holds(job)
        ]
    for stage in STAGES:
        if own := [job for job in jobs if job.stage == stage]:
            yield StageStatus(stage, *_state(own, store))
    if not report and not blocked:
        yield StageStatus("report", "to run", "the results will change")


def _state(jobs: Sequence[Job], store: JobStore) -> tuple[str, str]:
    settled = store.distinct(jobs)
    if missing := [job for job in settled if not store.holds(job)]:
        count = f"{len(missing)} of {len(settled)} jobs; " if len(settled) > 1 else ""
        return "to run", f"{count}{missing[0].label}: {_why(missing[0], store)}"
    if waiting := [job for job in jobs if not store.settled(job)]:
        sources = (source for job in with_dependencies(waiting) for source in job.sources)
        return (
            "undecided",
            f"depends on what stage {next(job for job in sources if not store.holds(job)).stage} finds",
        )
    return "cached", ""


def _why(job: Job, store: JobStore) -> str:
    chunks = store.chunks(job)
    if any(not chunk.stored and store.store.has(job.stage, chunk.key) for chunk in chunks):
        return "an entry is damaged"
    if any(chunk.stored for chunk in chunks):
        return f"{missing_rows(chunks)} of {chunks[-1].stop} rows are new"
    if waiting := [earlier for earlier in job.inputs.values() if not store.holds(earlier)]:
        return f"follows stage {waiting[0].stage}"
    stored = (entry.provenance for entry in store.store.entries(job.stage))
    relatives = [
        origin
        for origin in stored
        if origin.get("label") == job.label and origin["model"] == job.origin["model"]
    ]
    if not relatives:
        return "not computed yet" + " for this model" * bool(job.model)
    before, now = max(relatives, key=lambda origin: origin["created"]), json.loads(json.dumps(job.origin))
    if any(now[part] != before[part] for part in ("function", "version")):
        return "changed: its code"
    changed = [name for part in ("settings", "inputs") for name in _differences(now[part], before[part])]
    return f"changed: {', '.join(changed) or 'its rows'}"


def _differences(now: dict, before: dict) -> Iterator[str]:
    for name, value in now.items():
        if isinstance(value, dict) and isinstance(before.get(name), dict):
            yield from _differences(value, before[name])
        elif value != before.get(name):
            yield name
