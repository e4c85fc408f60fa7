"""The Lightning callbacks of a wave: they store its results, show its progress, and leave signals alone."""

import math
import signal
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich.progress import Progress

from moralpath.pipeline.tasks import Wave
from stores import Contents


class StoreWriter(Callback):
    """Writes each prediction to the store while the next is computed. At most one waits in memory."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future | None = None

    def on_predict_batch_end(self, trainer: Trainer, module: LightningModule, *step: Any) -> None:
        contents, task_index = step[:2]
        self.write(task_index, contents)

    def write(self, task_index: int, contents: Contents | None) -> None:
        """Starts to store a task's entry, unless the task failed."""
        self._wait()
        if contents is not None:
            wave, task = self._wave, self._wave.tasks[task_index]
            entry = task.job.stage, task.entry_key, contents, task.provenance
            self._pending = self._thread.submit(wave.store.put, *entry, replace=wave.overwrite)

    def close(self) -> None:
        """Waits for the last write, and raises its error if it had one."""
        self._thread.shutdown()
        self._wait()

    def _wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


class ProgressBar(Callback):
    """Moves a bar by one for each task, or in training for each step."""

    def __init__(self, progress: Progress, title: str, total: int) -> None:
        self._progress = progress
        self._bar = progress.add_task(title, total=total)

    def on_predict_batch_end(self, *_: Any, **__: Any) -> None:
        self._progress.advance(self._bar)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        steps = trainer.num_training_batches  # This is infinite for a loader that has no length.
        self._progress.update(self._bar, advance=1, total=steps if math.isfinite(steps) else None)


class KeepSignals(Callback):
    """Keeps the caller's handling of SIGTERM and Ctrl-C, which a Trainer ignores or turns into an exit."""

    def __init__(self) -> None:
        self._handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_predict_start(self, *_: Any) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)

    def on_train_start(self, *_: Any) -> None:
        self.on_predict_start()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            self.on_predict_start()
            raise exception
