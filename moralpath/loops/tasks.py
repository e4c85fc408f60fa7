"""Units of work. Each makes one entry of the store, and can be sent to another rank."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from moralpath.config import Compute
from moralpath.models.identity import ModelSpec
from stores import Contents, Store


@dataclass(frozen=True)
class Task:
    stage: str
    key: str
    function: str
    """`module:name`, below moralpath. It is imported only when the task runs."""
    arguments: Mapping[str, Any]
    needs_model: bool
    provenance: Mapping[str, Any]
    affinity: str
    """Tasks with the same affinity read the same prompts, so they run together, on one rank."""

    def resolve(self) -> Callable[..., Contents]:
        return resolve_name(f"moralpath.{self.function}")


@dataclass(frozen=True)
class Wave:
    """Tasks that do not depend on each other."""

    tasks: Sequence[Task]
    store: Store
    model: ModelSpec
    compute: Compute
    replace: bool = False

    def share(self, rank: int, ranks: int) -> list[Task]:
        groups: dict[str, list[Task]] = {}
        for task in self.tasks:
            groups.setdefault(task.affinity, []).append(task)
        return [task for group in list(groups.values())[rank::ranks] for task in group]
