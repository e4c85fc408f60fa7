"""What rank 0 sends the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moralpath.config import Compute
from moralpath.pipeline.jobs import Job
from stores import Store, Stored


@dataclass(frozen=True)
class Task:
    """One entry to compute: a job, cut down to the rows of one chunk."""

    job: Job
    job_key: str
    key: str
    inputs: Mapping[str, Stored]
    """By the keys of the earlier jobs."""
    provenance: Mapping[str, Any]
    affinity: str
    """Tasks with the same affinity read the same prompts, so they run together, on one rank."""


@dataclass(frozen=True)
class Wave:
    """Tasks of one stage that do not depend on each other."""

    tasks: Sequence[Task]
    store: Store
    compute: Compute
    replace: bool = False

    def share(self, rank: int, ranks: int) -> list[Task]:
        """Whole tasks, so that no row is padded or split. A share may be empty."""
        groups: dict[str, list[Task]] = {}
        for task in self.tasks:
            if not task.job.together:
                groups.setdefault(task.affinity, []).append(task)
        own = [task for group in list(groups.values())[rank::ranks] for task in group]
        return [task for task in self.tasks if task.job.together] + own
