"""The LightningModules. One item of their data is one whole task, so no row is ever padded or split."""

import gc
import re
from collections.abc import Callable
from inspect import signature
from typing import TypeVar

import torch
from lightning.pytorch import LightningModule

from moralpath.errors import MoralpathError
from moralpath.loops.tasks import Task
from moralpath.models.loading import LanguageModel
from stores import Contents

T = TypeVar("T")
_TOO_LARGE = "Use --model.dtype bfloat16, --model.device_map auto, or a lower --data.max_prompt_tokens."
# The CPU's allocator, the CUDA driver and cuBLAS raise plain RuntimeErrors.
_NO_MEMORY = re.compile("allocate memory|out of memory|ALLOC_FAILED")


class AnalysisLoop(LightningModule):
    """Works from the store alone: probes, branch points, directions. A stage may ask for the `device`."""

    def transfer_batch_to_device(self, batch: Task, device: torch.device, dataloader_idx: int) -> Task:
        return batch  # It holds no tensors.

    def predict_step(self, task: Task) -> Contents:
        function, arguments = task.resolve(), dict(task.arguments)
        if "device" in signature(function).parameters:
            arguments["device"] = self.trainer.strategy.root_device
        if (contents := _unless_out_of_memory(lambda: function(**arguments))) is None:
            raise MoralpathError(
                f"Out of memory in stage {task.stage}. Run `stage {task.stage}` alone, which loads no model, "
                "with --compute.accelerator cpu; or lower the --sizes options."
            )
        return contents


class ModelLoop(AnalysisLoop):
    """Runs the language model: extraction, residuals, tuning, evaluation.

    The model is no submodule, or Lightning would broadcast its weights, and move them to the CPU afterwards.
    """

    def __init__(self, load: Callable[[], LanguageModel]) -> None:
        super().__init__()
        self._load = load

    def predict_step(self, task: Task) -> Contents:
        if not task.needs_model:
            return super().predict_step(task)
        model = _unless_out_of_memory(self._load)
        if model is None:
            raise MoralpathError(f"The model does not fit in memory. {_TOO_LARGE}")
        while (contents := _unless_out_of_memory(lambda: task.resolve()(model, **task.arguments))) is None:
            if not model.runner.shrink():
                raise MoralpathError(
                    f"Out of memory in stage {task.stage}, even one prompt at a time. {_TOO_LARGE}"
                )
        return contents


def _unless_out_of_memory(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
    gc.collect()
    torch.cuda.empty_cache()
    return None
