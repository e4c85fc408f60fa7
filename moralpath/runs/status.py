"""Tells what a run would compute, and why."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.jobs import STAGES, Job, with_dependencies
from moralpath.runs.experiment import Experiment
from moralpath.runs.results import report_job


class StageStatus(NamedTuple):
    """Says whether one stage is `cached`, `to run` or `undecided`, and why."""

    stage: str
    state: str
    why: str


def status(experiment: Experiment) -> Iterator[StageStatus]:
    """Yields the status of every stage that the run needs."""
    store = experiment.store
    report = report_job(experiment)
    is_blocked = bool(experiment.obstacle())
    jobs = experiment.jobs() + ([report] if report else [])
    if is_blocked:  # Nothing will run, so only what was found on the way counts.
        jobs = [job for job in experiment.fitting_jobs if not store.obstacle([job]) and store.holds(job)]
    for stage in STAGES:
        stage_jobs = [job for job in jobs if job.stage == stage]
        if stage_jobs:
            yield StageStatus(stage, *_state(stage_jobs, store))
    if not report and not is_blocked:
        yield StageStatus("report", "to run", "the results will change")


def _state(jobs: Sequence[Job], store: JobStore) -> tuple[str, str]:
    resolved = store.distinct(jobs)
    missing = [job for job in resolved if not store.holds(job)]
    if missing:
        count = f"{len(missing)} of {len(resolved)} jobs; " if len(resolved) > 1 else ""
        return "to run", f"{count}{missing[0].label}: {_why_missing(missing[0], store)}"
    waiting = [job for job in jobs if not store.resolve(job)]
    if not waiting:
        return "cached", ""
    # A job is keyed on the contents of its inputs, so it may still be cached once those are known.
    awaited = next(job for job in with_dependencies(waiting) if not store.holds(job)).stage
    if store.store.entries(jobs[0].stage):
        return "undecided", f"depends on what stage {awaited} finds"
    return "to run", f"follows stage {awaited}"


def _why_missing(job: Job, store: JobStore) -> str:
    chunks = store.chunks(job)
    if any(chunk.entry and not chunk.intact for chunk in chunks):
        return "an entry is damaged"
    if any(chunk.intact for chunk in chunks):
        new_rows = sum(chunk.stop - chunk.start for chunk in chunks if not chunk.intact)
        return f"{new_rows} of {len(job.rows)} rows are new"
    now = json.loads(json.dumps(job.recipe))
    stored = [entry.provenance for entry in store.store.entries(job.stage)]
    earlier = [
        recipe for recipe in stored if recipe.get("label") == job.label and recipe["model"] == now["model"]
    ]
    if not earlier:
        return "not computed yet for this model" if job.model else "not computed yet"
    before = max(earlier, key=lambda recipe: recipe["created"])
    if any(now[part] != before.get(part) for part in ("function", "version", "source")):
        return "changed: its code"
    changed = [name for part in ("settings", "inputs") for name in _changed_names(now[part], before[part])]
    return f"changed: {', '.join(changed) or 'its rows'}"


def _changed_names(now: dict, before: dict) -> Iterator[str]:
    for name, value in now.items():
        if isinstance(value, dict) and isinstance(before.get(name), dict):
            yield from _changed_names(value, before[name])
        elif value != before.get(name):
            yield name
