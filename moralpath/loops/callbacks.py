"""What happens after each task: its entry is written, and the progress bar moves."""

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

    def on_predict_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Contents, batch: Task, *_: Any, **__: Any
    ) -> None:
        self._finish()
        entry = batch.stage, batch.key, outputs, batch.provenance, self._wave.replace
        self._pending = self._thread.submit(self._wave.store.put, *entry)
        if trainer.received_sigterm:  # Lightning only notes it, when predicting.
            raise KeyboardInterrupt

    def close(self) -> None:
        self._thread.shutdown()
        self._finish()

    def _finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


class ProgressBar(Callback):
    """One bar for a stage, with the time left. It follows rank 0, whose share is the largest."""

    def __init__(self, stage: str, tasks: int, console: Console) -> None:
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
        self.bar.advance(self._task)
