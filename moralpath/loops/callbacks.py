"""What happens around the tasks: entries are written, and the progress bar moves."""

import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich import progress
from rich.console import Console

from moralpath.loops.tasks import Task, Wave
from stores import Contents


class StoreWriter(Callback):
    """Writes each result while the next is computed. At most one waits, so memory does not grow."""

    def __init__(self, wave: Wave) -> None:
        self._wave, self._thread = wave, ThreadPoolExecutor(1)
        self._pending: Future | None = None

    def on_predict_batch_end(  # type: ignore[override]
        self, trainer: Trainer, module: LightningModule, outputs: Contents, batch: Task, *_: Any, **__: Any
    ) -> None:
        self._finish()
        entry = batch.stage, batch.key, outputs, batch.provenance, self._wave.replace
        self._pending = self._thread.submit(self._wave.store.put, *entry)

    def close(self) -> None:
        self._thread.shutdown()
        self._finish()

    def _finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


class KeepSigterm(Callback):
    """Undoes Lightning's handler, which starts a broadcast that no rank awaits, and then predicts on."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_predict_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)
        if trainer.received_sigterm:
            signal.raise_signal(signal.SIGTERM)


class ProgressBar(Callback):
    """One bar for a stage's tasks, with the time left. Rank 0's share stands in for the others'."""

    def __init__(self, stage: str, tasks: int, share: int, console: Console) -> None:
        self._tasks, self._share, self._done = tasks, share, 0
        self.bar = progress.Progress(
            progress.TextColumn("{task.description:<11}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            speed_estimate_period=3600,
            refresh_per_second=1,
        )
        self._task = self.bar.add_task(stage, total=tasks)

    def on_predict_batch_end(self, *_: Any, **__: Any) -> None:
        self._done += 1
        self.bar.update(self._task, completed=self._tasks * self._done // self._share)
