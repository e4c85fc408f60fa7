"""A job is one piece of cached work. Its fields are everything that can change its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from moralpath.errors import MoralpathError
from moralpath.lazy import torch
from moralpath.models.identity import ModelSpec
from stores import Contents, Stored, digest

if TYPE_CHECKING:
    from lightning import Trainer

    from moralpath.edits import Edit
    from moralpath.engine import LanguageModel

T = TypeVar("T")
Facts = Mapping[str, Any]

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
"""Every job belongs to one of these stages, which run in this order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """Describes one result. A subclass has a `stage`, a `compute` and the same decorator as this class.

    The fields of a subclass are its arguments. Each is JSON, a dataclass of JSON, an earlier job, a mapping
    of earlier jobs, or a value that one has `found`. The result is stored under a key that covers all of
    them, so `compute` must read no other setting.
    """

    stage: ClassVar[str]
    """This is one of the `STAGES`, and none before those of the job's inputs."""
    version: ClassVar[int] = 1
    """Raise this when a job that runs the model gives other results. Other jobs are keyed on their source."""
    trains: ClassVar[bool] = False
    """Set this if `compute` calls `workbench.trainer`. All ranks then run it, and rank 0 stores it."""

    label: str = ""
    """The label names the job in `status` and `store ls`. It is no part of the key."""
    model: ModelSpec | None = None
    """A job that runs the model is given `model=study.model`."""
    rows: Sequence[Any] = ()
    """These are the prompts or other items that the job works through."""
    chunk: int | None = None
    """If set, each entry holds this many rows. Ranks share the chunks, and only new rows are computed."""
    recipe: dict[str, Any] | None = None
    """The job store fills this in with all that the key covers, apart from the rows."""

    def compute(self, workbench: Workbench) -> Contents:
        """Returns the arrays and facts to store. `self.rows` holds the rows of one chunk."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        """Returns what the progress bar says while it runs."""
        return self.label if self.trains else self.stage

    @property
    def inputs(self) -> dict[str, Job]:
        """Returns the earlier jobs among the arguments, by name."""
        return {name: value for name, value in self.arguments() if isinstance(value, Job)}

    @property
    def dependencies(self) -> list[Job]:
        """Returns the jobs that must be stored first: those that have `found` a value, and its inputs."""
        values = [getattr(self, field.name) for field in fields(self)]
        finders = [job for value in values if isinstance(value, Deferred) for job in value.jobs]
        return [*finders, *self.inputs.values()]

    @cached_property
    def key(self) -> str:
        """Returns the hash that identifies the result. Only a job that the job store has resolved has one."""
        assert self.recipe, f"The job {self.label} is not resolved."
        return digest(self.recipe, self.rows)

    def arguments(self) -> Iterator[tuple[str, Any]]:
        """Yields the name and value of each field of the subclass. A mapping of jobs yields each member."""
        for field in fields(self)[len(fields(Job)) :]:
            value = getattr(self, field.name)
            if is_mapping_of_jobs(value):
                yield from ((f"{field.name}.{name}", job) for name, job in value.items())
            else:
                yield field.name, value

    def __post_init__(self) -> None:
        name = type(self).__name__
        if "__dataclass_fields__" not in vars(type(self)) or "__eq__" in vars(type(self)):
            raise TypeError(
                f"{name} must be a dataclass: use @dataclass(frozen=True, eq=False, kw_only=True)."
            )
        if getattr(self, "stage", None) not in STAGES:
            raise MoralpathError(f"The job {name} needs a `stage`, one of {', '.join(STAGES)}.")


@dataclass(frozen=True)
class Workbench:
    """Gives a running job its inputs and its model. It holds nothing that the job's key does not cover."""

    device: torch.device
    """This is the device of the rank that runs the job."""
    trainer: Callable[..., Trainer]
    """For a job that `trains`, this takes a Trainer's options and returns one with the ranks and logger."""
    _inputs: Mapping[str, Stored]
    _model: LanguageModel | None

    @property
    def model(self) -> LanguageModel:
        """Returns the loaded model, with its chat template."""
        assert self._model, "A job that runs the model must be given `model=study.model`."
        return self._model

    def stored(self, job: Job) -> Stored:
        """Returns the stored arrays and facts of one of the job's inputs."""
        return self._inputs[job.key]

    def tensor(self, job: Job, name: str, **where: int) -> torch.Tensor:
        """Returns an array of one of the job's inputs, or one index of its named dimensions."""
        return torch.tensor(self.stored(job).read(name, **where))

    def edit(self, job: Job) -> Edit:
        """Returns the edit that one of the job's inputs stored."""
        from moralpath.edits import read_edit

        stored = self.stored(job)
        return read_edit(stored.arrays(), stored.facts["edit"])


@dataclass(frozen=True)
class Deferred:
    """Stands in a job's field for a value that is known only once earlier jobs have run."""

    jobs: tuple[Job, ...]
    read: Callable[[Callable[[Job], Facts]], Any]
    """Given a function that returns each job's facts, this returns the value."""


def found(job: Job, read: Callable[[Facts], T]) -> T:
    """Returns a placeholder for `read(facts of job)`, to be given to a later job as an argument.

    The later job is keyed on the value alone, and sees it in `compute`. `read` may raise FitError.
    """
    return cast(T, Deferred((job,), lambda facts_of: read(facts_of(job))))


def derived(make: Callable[..., T], *values: Any) -> T:
    """Returns `make(*values)`, or a placeholder for it if any of the values is still to be `found`."""
    jobs = [job for value in values if isinstance(value, Deferred) for job in value.jobs]
    if not jobs:
        return make(*values)

    def read(facts_of: Callable[[Job], Facts]) -> T:
        return make(*(value.read(facts_of) if isinstance(value, Deferred) else value for value in values))

    return cast(T, Deferred(tuple(jobs), read))


def with_dependencies(jobs: Iterable[Job]) -> list[Job]:
    """Returns the jobs and all that they depend on, each once, in running order."""
    visited: dict[Job, None] = {}

    def visit(job: Job) -> None:
        if job not in visited:
            for dependency in job.dependencies:
                visit(dependency)
            visited[job] = None

    for job in jobs:
        visit(job)
    return sorted(visited, key=lambda job: STAGES.index(job.stage))


def is_mapping_of_jobs(value: Any) -> bool:
    """Returns whether an argument holds several earlier jobs by name."""
    return isinstance(value, Mapping) and any(isinstance(member, Job) for member in value.values())
