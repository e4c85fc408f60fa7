"""The work that the ranks are sent: waves of tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moralpath.config import Config
from moralpath.pipeline.jobs import Job
from stores import Store, Stored

RANK_DIED = "A rank died. Finished chunks are kept: run again to resume."


@dataclass(frozen=True)
class Task:
    """Describes one entry to compute: a job that is cut down to the rows of one chunk."""

    job: Job
    job_key: str
    entry_key: str
    inputs: Mapping[str, Stored]
    """Maps the key of each of the job's inputs to its result."""
    provenance: Mapping[str, Any]
    affinity: str
    """Tasks with the same affinity read the same prompts, so one rank runs them one after the other."""


@dataclass(frozen=True)
class Wave:
    """Holds tasks of one stage that do not depend on each other. Either all run the model, or none does."""

    tasks: Sequence[Task]
    store: Store
    config: Config
    overwrite: bool = False

    def share(self, rank: int, world_size: int) -> list[int]:
        """Returns the indices of one rank's tasks. No task is split or repeated, and a share may be empty."""
        groups: dict[str, list[int]] = {}
        for index, task in enumerate(self.tasks):
            groups.setdefault(task.affinity, []).append(index)
        return [index for group in list(groups.values())[rank::world_size] for index in group]
