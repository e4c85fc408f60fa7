"""A job: one piece of work, with everything that can change its result as its fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from moralpath.models.identity import ModelSpec
from stores import Contents, digest

if TYPE_CHECKING:
    from lightning import LightningModule

    from moralpath.pipeline.workbench import Workbench

T = TypeVar("T")

STAGES = (
    "weights",
    "heads",
    "probes",
    "ffn",
    "trace",
    "branches",
    "patching",
    "residuals",
    "gradients",
    "lessons",
    "directions",
    "train",
    "tune",
    "evaluate",
    "metrics",
    "report",
)
"""In running order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """A subclass is a frozen, keyword-only dataclass with a `compute`. Its own fields are its arguments.

    An argument is JSON or a dataclass of it, an earlier job, a mapping of earlier jobs, or something `found`
    by one. The key covers them all, so `compute` reads nothing else: a constant that changes its result is
    a field too.
    """

    stage: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the code's results change."""
    together: ClassVar[bool] = False
    """All ranks compute it together, as in training, and rank 0 stores it."""
    known_as: ClassVar[str | None] = None
    """Its name in keys, if not that of its package and class."""

    label: str = ""
    """For people; no part of the key."""
    model: ModelSpec | None = None
    """Set if the job runs the model."""
    rows: Sequence[Any] | None = None
    chunk: int | None = None
    """Rows in each entry. Ranks share out the chunks, and more rows compute only new ones."""
    alias: str | None = None
    """What later jobs key on in place of the key, where different arguments can give the same result."""

    def compute(self, workbench: Workbench) -> Contents:
        """The entry, for the rows of one chunk."""
        raise NotImplementedError

    @property
    def inputs(self) -> dict[str, Job]:
        return {name: value for name, value in self._arguments() if isinstance(value, Job)}

    @property
    def sources(self) -> list[Job]:
        """The jobs whose findings it waits for."""
        values = (getattr(self, part.name) for part in fields(self))
        return [job for value in values if isinstance(value, Finding) for job in value.jobs]

    @cached_property
    def origin(self) -> dict[str, Any]:
        """All that the key covers but the rows. Only a job with no finding left in it has one."""
        settings = {name: _as_json(value) for name, value in self._arguments() if not isinstance(value, Job)}
        return {
            "function": self.known_as or _name_of(self),
            "version": self.version,
            "settings": settings,
            "inputs": {name: job.alias or job.key for name, job in self.inputs.items()},
            "model": self.model.key if self.model else None,
        }

    @cached_property
    def key(self) -> str:
        return digest(self.origin, self.rows)

    def __post_init__(self) -> None:
        if "__dataclass_fields__" not in vars(type(self)):
            raise TypeError(f"{type(self).__name__} must be a dataclass, or its fields would miss its key.")

    def _arguments(self) -> Iterator[tuple[str, Any]]:
        for part in fields(self)[len(fields(Job)) :]:
            value = getattr(self, part.name)
            if is_mapping_of_jobs(value):
                yield from ((f"{part.name}.{name}", job) for name, job in value.items())
            else:
                yield part.name, value


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopJob(Job):
    """A job that a Lightning module computes, with each chunk of rows as a batch."""

    def module(self, workbench: Workbench) -> LightningModule:
        raise NotImplementedError

    def compute(self, workbench: Workbench) -> Contents:
        module: Any = workbench.fabric.to_device(self.module(workbench))
        return module.predict_step(self.rows)


@dataclass(frozen=True)
class Finding:
    """Stands in a job's field until earlier jobs have run."""

    jobs: tuple[Job, ...]
    read: Callable[[Callable[[Job], Mapping[str, Any]]], Any]
    """From a function that gives each job's facts."""


def found(job: Job, read: Callable[[Mapping[str, Any]], T]) -> T:
    """An argument that is read from the facts of `job`. What takes it is keyed on the value alone.

    `read` may raise FitError. The value exists only inside `compute`.
    """
    return cast(T, Finding((job,), lambda facts_of: read(facts_of(job))))


def derived(make: Callable[..., T], *values: Any) -> T:
    """`make(*values)`: now, or once those of the values that are `found` exist."""
    if not (jobs := [job for value in values if isinstance(value, Finding) for job in value.jobs]):
        return make(*values)

    def read(facts_of: Callable[[Job], Mapping[str, Any]]) -> T:
        return make(*(value.read(facts_of) if isinstance(value, Finding) else value for value in values))

    return cast(T, Finding(tuple(jobs), read))


def is_mapping_of_jobs(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(member, Job) for member in value.values())


def _name_of(thing: Any) -> str:
    """Without the module, so that code can move and keep its keys."""
    return f"{type(thing).__module__.partition('.')[0]}:{type(thing).__name__}"


def _as_json(value: Any) -> Any:
    if not is_dataclass(value):
        return value
    return {"class": _name_of(value)} | {
        part.name: _as_json(getattr(value, part.name)) for part in fields(value)
    }
