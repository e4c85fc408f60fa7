"""Looks jobs up in a store: works out their keys, and tells which are stored and which cannot be done."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from moralpath.errors import FitError
from moralpath.migration.stores import released_entries
from moralpath.pipeline.jobs import Deferred, Job, is_mapping_of_jobs, with_dependencies
from moralpath.pipeline.source import SourceHasher
from moralpath.pipeline.tasks import Task
from moralpath.version import VERSION
from stores import Entry, Store, Stored, digest
from stores.chunks import plan_chunks


class Chunk(NamedTuple):
    """Holds the rows `start` to `stop` of a job."""

    start: int
    stop: int
    key: str
    entry: Entry | None
    """This is what the store has for these rows, even if it is damaged."""
    intact: bool


class JobStore:
    """Treats a store as a set of jobs. A damaged entry counts as absent, and an intact one is checked once.

    A job is keyed on the contents of its inputs, so it has a key only once they are stored. `resolve` then
    gives a copy of it that has its key, and values in place of its placeholders.
    """

    def __init__(self, store: Store, thorough: bool = True) -> None:
        self.store = store
        self.failures: dict[str, str] = {}
        """Maps the key of each job that raised FitError to its message."""
        self._thorough = thorough
        self._source = SourceHasher()
        self._intact: set[Entry] = set()
        self._resolved: dict[Job, Job] = {}
        self._results: dict[str, Stored | None] = {}

    def resolve(self, job: Job) -> Job | None:
        """Returns the job with its key and its values, or None while the store lacks what it depends on."""
        if job not in self._resolved:
            if not all(map(self.holds, job.dependencies)):
                return None
            values = {field.name: self._resolve_value(getattr(job, field.name)) for field in fields(job)}
            resolved = replace(job, **values)
            resolved = replace(resolved, recipe=self._recipe(resolved))
            self._resolved[job] = self._resolved[resolved] = resolved
        return self._resolved[job]

    def distinct(self, jobs: Iterable[Job]) -> list[Job]:
        """Returns the jobs that can be resolved by now, and of several with one key only the first."""
        by_key: dict[str, Job] = {}
        for job in filter(None, map(self.resolve, jobs)):
            by_key.setdefault(job.key, job)
        return list(by_key.values())

    def obstacle(self, jobs: Iterable[Job]) -> str | None:
        """Returns why these jobs cannot all be done, if that is known by now."""
        try:
            resolved = self.distinct(with_dependencies(jobs))
        except FitError as error:
            return str(error)
        return next((self.failures[job.key] for job in resolved if job.key in self.failures), None)

    def holds(self, job: Job) -> bool:
        """Returns whether the store has the job's whole result."""
        return self._result(job) is not None

    def stored(self, job: Job) -> Stored:
        """Returns the result of a job that the store holds."""
        result = self._result(job)
        assert result, f"The store lacks {job.stage} {job.label}."
        return result

    def look_again(self, overwritten: bool) -> None:
        """Forgets which results were missing, or all of them if stored ones have been overwritten."""
        self._results = {key: result for key, result in self._results.items() if result and not overwritten}
        if overwritten:
            self._resolved.clear()

    def chunks(self, job: Job) -> list[Chunk]:
        """Divides a resolved job's rows into chunks, of which as many as possible are stored."""
        recipe_hash = digest(job.recipe)
        row_hashes = [digest(row) for row in job.rows] if job.chunk else []
        find_released = released_entries(self.store, job, self.stored)

        def chunk(start: int, stop: int) -> Chunk:
            key = digest(recipe_hash, row_hashes[start:stop]) if job.chunk else job.key
            entry = self.store.find(job.stage, key) or find_released(start, stop)
            return Chunk(start, stop, key, entry, intact=False)

        # Damaged entries are planned with too, so that they are mended and not worked around.
        spans = [(0, len(job.rows))]
        if job.chunk:
            spans = plan_chunks(len(job.rows), job.chunk, lambda *span: bool(chunk(*span).entry))
        chunks = [chunk(*span) for span in spans]
        return [chunk._replace(intact=self._is_intact(chunk.entry)) for chunk in chunks]

    def tasks(self, job: Job, model_name: str, force: bool = False) -> list[Task]:
        """Returns a task for each chunk of a resolved job that the store lacks, or with `force` for all."""
        inputs = {earlier.key: self.stored(earlier) for earlier in job.inputs.values()}
        provenance = {
            **(job.recipe or {}),
            "recipe": digest(job.recipe) if job.chunk else job.key,
            "label": job.label,
            "model_name": model_name,
            "versions": library_versions(),
        }
        tasks = []
        for start, stop, key, _, intact in self.chunks(job):
            if force or not intact:
                rows = job.rows[start:stop]
                place = {"rows": [start, stop], "row_hashes": list(map(digest, rows))} if job.chunk else {}
                affinity = digest(rows) if job.model and job.chunk else key
                tasks.append(
                    Task(replace(job, rows=rows), job.key, key, inputs, provenance | place, affinity)
                )
        return tasks

    def _result(self, job: Job) -> Stored | None:
        resolved = self.resolve(job)
        if resolved is None:
            return None
        if resolved.key not in self._results:
            chunks = self.chunks(resolved)
            entries = tuple(chunk.entry for chunk in chunks if chunk.entry and chunk.intact)
            self._results[resolved.key] = Stored(entries) if len(entries) == len(chunks) else None
        return self._results[resolved.key]

    def _resolve_value(self, value: Any) -> Any:
        if isinstance(value, Deferred):
            return value.read(lambda job: self.stored(job).facts)
        if is_mapping_of_jobs(value):
            return {name: self.resolve(job) for name, job in value.items()}
        return self.resolve(value) if isinstance(value, Job) else value

    def _recipe(self, job: Job) -> dict[str, Any]:
        """Returns all that a job's key covers, apart from its rows."""
        settings = {name: value for name, value in job.arguments() if not isinstance(value, Job)}
        # Runs of the model are too costly to repeat after every edit, so those jobs go by their version.
        code = [job, *filter(is_dataclass, settings.values())]
        source = None if job.model else self._source.hash(frozenset(type(part).__module__ for part in code))
        return {
            "function": _class_name(job),
            "version": job.version,
            "source": source,
            "settings": {name: _as_json(value) for name, value in settings.items()},
            "inputs": {name: self.stored(earlier).content_hash for name, earlier in job.inputs.items()},
            "model": job.model.key if job.model else None,
        }

    def _is_intact(self, entry: Entry | None) -> bool:
        if entry and entry not in self._intact and not entry.damage(self._thorough):
            self._intact.add(entry)
        return entry in self._intact


@cache
def library_versions() -> dict[str, str]:
    """Returns the versions that are recorded with every result. They are no part of a key."""
    libraries = ("torch", "transformers", "lightning", "zarr")
    return {"moralpath": VERSION} | {name: version(name) for name in libraries}


def _class_name(value: Any) -> str:
    """Names a class by its package and not its module, so that a job can move and keep its key."""
    return f"{type(value).__module__.partition('.')[0]}:{type(value).__name__}"


def _as_json(value: Any) -> Any:
    if not is_dataclass(value):
        return value
    members = {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    return {"class": _class_name(value), **members}
