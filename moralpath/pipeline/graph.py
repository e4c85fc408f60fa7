"""Jobs, their keys, and how much of each a store holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.metadata import version
from typing import Any

from moralpath.loops.tasks import Task
from moralpath.models.identity import ModelSpec
from moralpath.stages import STAGES
from moralpath.version import VERSION
from stores import Store, Table, digest
from stores.chunks import Chunk, plan_chunks


@dataclass(frozen=True, eq=False)
class Job:
    """A call of a stage's function. Its key covers the arguments, and they are all that the function sees."""

    stage: str
    label: str
    function: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Job] = field(default_factory=dict)
    model: ModelSpec | None = None
    rows: Sequence[Any] | None = None
    chunk: int | None = None
    """Rows in each entry; None puts them all in one."""
    alias: str | None = None
    """What dependants key on in place of the key, where different settings can give the same result."""

    @cached_property
    def origin(self) -> dict[str, Any]:
        return {
            "function": self.function,
            "version": STAGES[self.stage],
            "settings": self.settings,
            "inputs": {name: job.alias or job.key for name, job in self.inputs.items()},
            "model": self.model.key if self.model else None,
        }

    @cached_property
    def key(self) -> str:
        return digest(self.origin, self.rows)


def with_inputs(jobs: Iterable[Job]) -> list[Job]:
    """The jobs and all that they depend on, each once, in running order."""
    found: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.key not in found:
            found[job.key] = job
            for earlier in job.inputs.values():
                visit(earlier)

    for job in jobs:
        visit(job)
    return sorted(found.values(), key=lambda job: list(STAGES).index(job.stage))


class Cache:
    """A store, seen as jobs. A damaged entry counts as absent; an intact one is checked only once."""

    def __init__(self, store: Store, thorough: bool = True) -> None:
        self.store, self._thorough = store, thorough
        self._intact: set[str] = set()

    def chunks(self, job: Job) -> list[Chunk]:
        if job.rows is None or job.chunk is None:
            chunks = [Chunk(0, len(job.rows or [None]), job.key, stored=True)]
        else:
            # Damaged entries are planned with too, so that they are mended and not worked around.
            chunks = plan_chunks(digest(job.origin), job.rows, job.chunk, partial(self.store.has, job.stage))
        return [chunk._replace(stored=self._is_intact(job.stage, chunk.key)) for chunk in chunks]

    def _is_intact(self, stage: str, key: str) -> bool:
        if key not in self._intact and not self.store.entry(stage, key).damage(self._thorough):
            self._intact.add(key)
        return key in self._intact

    def holds(self, job: Job) -> bool:
        return all(chunk.stored for chunk in self.chunks(job))

    def table(self, job: Job) -> Table:
        return Table(tuple(self.store.entry(job.stage, chunk.key) for chunk in self.chunks(job)))

    def tasks(self, job: Job, model_name: str, force: bool = False) -> list[Task]:
        wanted = [chunk for chunk in self.chunks(job) if force or not chunk.stored]
        if not wanted:
            return []
        inputs = {name: self.table(earlier) for name, earlier in job.inputs.items()}
        provenance = {
            **job.origin,
            "recipe": digest(job.origin) if job.chunk else job.key,
            "label": job.label,
            "model_name": model_name,
            "versions": _versions(),
        }
        tasks = []
        for start, stop, key, _ in wanted:
            rows = {} if job.rows is None else {"rows": job.rows[start:stop]}
            affinity = digest(rows) if job.model and job.chunk else key
            arguments = {**job.settings, **inputs, **rows}
            made_from = provenance
            if job.chunk:
                made_from = provenance | {
                    "rows": [start, stop],
                    "row_hashes": [digest(row) for row in rows["rows"]],
                }
            tasks.append(Task(job.stage, key, job.function, arguments, bool(job.model), made_from, affinity))
        return tasks


@cache
def _versions() -> dict[str, str]:
    return {"moralpath": VERSION} | {
        name: version(name) for name in ("torch", "transformers", "lightning", "zarr")
    }
