"""What a job has at hand while it computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from moralpath import edits
from moralpath.pipeline.jobs import Job
from stores import Stored

if TYPE_CHECKING:
    from lightning import Fabric
    from torch import Tensor

    from moralpath.engine import LanguageModel


@dataclass(frozen=True)
class Workbench:
    """It holds only what the job's key covers: its inputs, and the model if the job names one."""

    fabric: Fabric
    """This rank's device, and its place among the others."""
    show_progress: Callable[[int, int], None]
    """Moves the bar, to so many steps of so many, for a job that all ranks compute together."""
    _inputs: Mapping[str, Stored]
    _model: LanguageModel | None

    @property
    def model(self) -> LanguageModel:
        assert self._model, "A job that runs the model must be given `model=study.model`."
        return self._model

    def stored(self, job: Job) -> Stored:
        """The result of one of the job's inputs."""
        return self._inputs[job.key]

    def tensor(self, job: Job, name: str, **where: int) -> Tensor:
        """An array of one of the job's inputs, or one index of its named dimensions."""
        import torch

        return torch.tensor(self.stored(job).read(name, **where))

    def edit(self, job: Job) -> edits.Edit:
        """The edit that one of the job's inputs stored."""
        stored = self.stored(job)
        return edits.read_edit(stored.arrays(), stored.facts["edit"])
