"""Jobs against a store: which have their keys yet, which are stored, and which cannot be done."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from moralpath.errors import FitError
from moralpath.pipeline.jobs import STAGES, Finding, Job, is_mapping_of_jobs
from moralpath.pipeline.tasks import Task
from moralpath.version import VERSION
from stores import Store, Stored, digest
from stores.chunks import Chunk, plan_chunks


def with_dependencies(jobs: Iterable[Job]) -> list[Job]:
    """The jobs and all that they depend on, each once, in running order."""
    ordered: dict[int, Job] = {}

    def visit(job: Job) -> None:
        if id(job) not in ordered:
            for earlier in (*job.sources, *job.inputs.values()):
                visit(earlier)
            ordered[id(job)] = job

    for job in jobs:
        visit(job)
    return sorted(ordered.values(), key=lambda job: STAGES.index(job.stage))


class JobStore:
    """A store, seen as jobs. A damaged entry counts as absent; an intact one is checked only once."""

    def __init__(self, store: Store, thorough: bool = True) -> None:
        self.store, self._thorough = store, thorough
        self.failures: dict[str, str] = {}
        """By key, why a job raised FitError."""
        self._intact: set[str] = set()
        self._held: dict[str, Stored] = {}
        self._settled: dict[int, tuple[Job, Job]] = {}

    def settled(self, job: Job) -> Job | None:
        """The job with values in place of its findings, and so with a key; None until they are stored."""
        if id(job) not in self._settled:
            if not all(map(self.holds, job.sources)) or not all(map(self.settled, job.inputs.values())):
                return None
            changed = replace(
                job, **{part.name: self._value(getattr(job, part.name)) for part in fields(job)}
            )
            # The job is kept too, or another could get its id.
            self._settled[id(job)] = self._settled[id(changed)] = job, changed
        return self._settled[id(job)][1]

    def distinct(self, jobs: Iterable[Job]) -> list[Job]:
        """Those that are settled, and of those with one key the first."""
        first: dict[str, Job] = {}
        for job in filter(None, map(self.settled, jobs)):
            first.setdefault(job.key, job)
        return list(first.values())

    def obstacle(self, jobs: Iterable[Job]) -> str | None:
        """Why these jobs cannot all be done, as far as is known by now."""
        try:
            settled = self.distinct(with_dependencies(jobs))
            return next((self.failures[job.key] for job in settled if job.key in self.failures), None)
        except FitError as error:
            return str(error)

    def holds(self, job: Job) -> bool:
        settled = self.settled(job)
        if settled and settled.key not in self._held and all(chunk.stored for chunk in self.chunks(settled)):
            entries = (self.store.entry(job.stage, chunk.key) for chunk in self.chunks(settled))
            self._held[settled.key] = Stored(tuple(entries))
        return settled is not None and settled.key in self._held

    def stored(self, job: Job) -> Stored:
        """Of a job that it holds."""
        settled = self.settled(job)
        assert settled and self.holds(job), f"The store lacks {job.stage} {job.label}."
        return self._held[settled.key]

    def chunks(self, job: Job) -> list[Chunk]:
        """Of a settled job."""
        if job.rows is None or job.chunk is None:
            chunks = [Chunk(0, len(job.rows or [None]), job.key, stored=True)]
        else:
            # Damaged entries are planned with too, so that they are mended and not worked around.
            chunks = plan_chunks(digest(job.origin), job.rows, job.chunk, partial(self.store.has, job.stage))
        return [chunk._replace(stored=self._is_intact(job.stage, chunk.key)) for chunk in chunks]

    def tasks(self, job: Job, model_name: str, force: bool = False) -> list[Task]:
        """One for each chunk that the store lacks, of a settled job whose inputs it holds."""
        inputs = {earlier.key: self.stored(earlier) for earlier in job.inputs.values()}
        provenance = {
            **job.origin,
            "recipe": digest(job.origin) if job.chunk else job.key,
            "label": job.label,
            "model_name": model_name,
            "versions": _versions(),
        }
        tasks = []
        for start, stop, key, _ in (chunk for chunk in self.chunks(job) if force or not chunk.stored):
            part = replace(job, rows=job.rows[start:stop]) if job.chunk and job.rows else job
            hashes = [digest(row) for row in part.rows or ()] if job.chunk else []
            where = {"rows": [start, stop], "row_hashes": hashes} if job.chunk else {}
            affinity = digest(hashes) if job.model and job.chunk else key
            tasks.append(Task(part, job.key, key, inputs, provenance | where, affinity))
        return tasks

    def forget(self, job: Job) -> None:
        """Look at a settled job's entries afresh, since they were written again."""
        self._held.pop(job.key, None)

    def _value(self, value: Any) -> Any:
        if isinstance(value, Finding):
            return value.read(lambda job: self.stored(job).facts)
        if is_mapping_of_jobs(value):
            return {name: self.settled(job) for name, job in value.items()}
        return self.settled(value) if isinstance(value, Job) else value

    def _is_intact(self, stage: str, key: str) -> bool:
        if key not in self._intact and not self.store.entry(stage, key).damage(self._thorough):
            self._intact.add(key)
        return key in self._intact


@cache
def _versions() -> dict[str, str]:
    libraries = ("torch", "transformers", "lightning", "zarr")
    return {"moralpath": VERSION} | {name: version(name) for name in libraries}
