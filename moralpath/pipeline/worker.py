"""One rank's share of each wave."""

import gc
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning import Fabric
from rich.console import Console
from rich.progress import Progress, TaskID

from moralpath.config import Compute
from moralpath.engine import LanguageModel, PackedModel, verify_model
from moralpath.errors import FitError, MoralpathError
from moralpath.models.folder import CheckpointWatcher
from moralpath.models.identity import ModelSpec
from moralpath.models.loading import limited_chat, load_model
from moralpath.pipeline.tasks import Task, Wave
from moralpath.pipeline.workbench import Workbench
from moralpath.pipeline.writing import StoreWriter, progress_bar
from stores import Contents

T = TypeVar("T")
_TOO_LARGE = "Use --model.dtype bfloat16, --model.device_map auto, or a lower --data.max_prompt_tokens."
# The CPU's allocator, the CUDA driver and cuBLAS raise plain RuntimeErrors.
_NO_MEMORY = re.compile("allocate memory|out of memory|ALLOC_FAILED")


class Worker:
    """Computes tasks on one device, and keeps its model loaded from one wave to the next."""

    def __init__(self, fabric: Fabric, console: Console) -> None:
        self._fabric, self._console = fabric, console if fabric.is_global_zero else Console(quiet=True)
        self._loaded: dict[Any, LanguageModel] = {}
        self._watch: CheckpointWatcher | None = None

    def work(self, wave: Wave) -> dict[str, str]:
        """Store this rank's share. Returns, by their keys, why jobs raised FitError."""
        share, failures = wave.share(self._fabric.global_rank, self._fabric.world_size), {}
        with closing(StoreWriter(wave)) as writer, progress_bar(self._console) as progress:
            bar = progress.add_task(wave.tasks[0].job.stage, total=len(wave.tasks))
            for done, task in enumerate(share, 1):
                try:
                    contents = self._compute(task, wave.compute, partial(_show, progress, bar))
                    if self._fabric.is_global_zero or not task.job.together:
                        writer.write(task, contents)
                except FitError as error:
                    failures[task.job_key] = str(error)
                if not task.job.together:  # This rank's share stands in for the others'.
                    _show(progress, bar, len(wave.tasks) * done // len(share), len(wave.tasks))
        return failures

    def _compute(self, task: Task, compute: Compute, show_progress: Callable[[int, int], None]) -> Contents:
        job, model = task.job, self._model(task.job.model, compute) if task.job.model else None
        workbench = Workbench(self._fabric, show_progress, task.inputs, model)
        while (contents := _unless_out_of_memory(lambda: job.compute(workbench))) is None:
            if not model:
                raise MoralpathError(
                    f"Out of memory in stage {job.stage}. Run `stage {job.stage}` alone, which loads no "
                    "model, with --compute.accelerator cpu; or lower the --sizes options."
                )
            if job.together:  # The other ranks are in the middle of it, so this one cannot start again.
                raise MoralpathError(f"Out of memory in stage {job.stage}. Lower its batch. {_TOO_LARGE}")
            if not model.packed.shrink():
                raise MoralpathError(
                    f"Out of memory in stage {job.stage}, even one prompt at a time. {_TOO_LARGE}"
                )
        if model:
            self._require_unchanged()
        return contents

    def _require_unchanged(self) -> None:
        try:
            if self._watch:
                self._watch.check()
        except MoralpathError:
            self._loaded.clear()  # A grid's next cell loads afresh.
            raise

    def _model(self, spec: ModelSpec, compute: Compute) -> LanguageModel:
        which = spec.settings, spec.checkpoint
        if which not in self._loaded:
            self._loaded.clear()
            gc.collect()  # Hooks and patched forwards tie a model's modules into cycles.
            folder = Path(spec.settings.name).expanduser()
            self._watch = CheckpointWatcher(folder, spec.files) if spec.files and folder.is_dir() else None
            if not (loaded := _unless_out_of_memory(lambda: self._load(spec, compute))):
                raise MoralpathError(f"The model does not fit in memory. {_TOO_LARGE}")
            self._loaded[which] = loaded
        self._require_unchanged()
        model = self._loaded[which]
        return LanguageModel(
            model.packed, limited_chat(model.chat.tokenizer, model.packed.plain.config, spec)
        )

    def _load(self, spec: ModelSpec, compute: Compute) -> LanguageModel:
        model, chat = load_model(spec, self._fabric.device)
        verify_model(packed := PackedModel(model, compute))
        return LanguageModel(packed, chat)


def _show(progress: Progress, bar: TaskID, done: int, total: int) -> None:
    progress.update(bar, completed=done, total=total)


def _unless_out_of_memory(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
    gc.collect()
    torch.cuda.empty_cache()
    return None
