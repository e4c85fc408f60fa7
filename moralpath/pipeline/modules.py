"""The Lightning modules that `Trainer.predict` runs a wave with.

A batch is the index of one task in the wave, and its prediction is that task's store entry. The language
model is not a submodule, or Lightning would broadcast its weights to every rank and move them afterwards.
"""

from collections.abc import Callable

import torch
from lightning import LightningModule, Trainer

from moralpath.engine import LanguageModel
from moralpath.errors import FitError, MoralpathError
from moralpath.pipeline.jobs import Workbench
from moralpath.pipeline.model_cache import MEMORY_ADVICE, ModelCache, unless_out_of_memory
from moralpath.pipeline.tasks import Task, Wave
from stores import Contents


class Analysis(LightningModule):
    """Works on stored activations, with no model: it fits the probes and the directions, and summarises."""

    def __init__(self, wave: Wave, make_trainer: Callable[..., Trainer]) -> None:
        super().__init__()
        self.wave = wave
        self.make_trainer = make_trainer
        self.failures: dict[str, str] = {}
        """Maps the key of each job that raised FitError to its message. The other jobs go on."""

    def predict_step(self, task_index: int) -> Contents | None:
        task = self.wave.tasks[task_index]
        try:
            with torch.enable_grad():
                return self.compute(task)
        except FitError as error:
            self.failures[task.job_key] = str(error)
            return None

    def compute(self, task: Task) -> Contents:
        """Returns one task's entry."""
        contents = self.attempt(task, None)
        if contents is None:
            raise MoralpathError(
                f"Out of memory in stage {task.job.stage}. Run `stage {task.job.stage}` alone, which loads "
                "no model, with --compute.accelerator cpu; or lower the --sizes options."
            )
        return contents

    def attempt(self, task: Task, model: LanguageModel | None) -> Contents | None:
        """Runs the task's job on this rank's device, and returns None if memory runs out."""
        workbench = Workbench(self.device, self.make_trainer, task.inputs, model)
        contents = unless_out_of_memory(lambda: task.job.compute(workbench))
        if not isinstance(contents, Contents | None):
            raise TypeError(
                f"{type(task.job).__name__}.compute must return Contents, such as edit.contents()."
            )
        return contents


class Inference(Analysis):
    """Runs the model: it extracts activations, traces, tunes, and runs the evaluation loops."""

    def __init__(self, wave: Wave, make_trainer: Callable[..., Trainer], models: ModelCache) -> None:
        super().__init__(wave, make_trainer)
        self.models = models

    def compute(self, task: Task) -> Contents:
        """Returns one task's entry. Whenever memory runs out, it tries again with batches half as large."""
        job = task.job
        assert job.model
        model = self.models.get(job.model, self.wave.config.compute)
        contents = self.attempt(task, model)
        while contents is None:
            if job.trains:  # The other ranks are in the middle of a step, so this one cannot start again.
                raise MoralpathError(f"Out of memory in stage {job.stage}. Lower its batch. {MEMORY_ADVICE}")
            if not model.packed.shrink():
                raise MoralpathError(
                    f"Out of memory in stage {job.stage}, even one prompt at a time. {MEMORY_ADVICE}"
                )
            contents = self.attempt(task, model)
        self.models.check_unchanged()
        return contents
