"""What goes on beside the tasks: entries are written, and a progress bar moves."""

from concurrent.futures import Future, ThreadPoolExecutor

from rich import progress
from rich.console import Console

from moralpath.pipeline.tasks import Task, Wave
from stores import Contents


class StoreWriter:
    """Writes each result while the next is computed. At most one waits, so memory does not grow."""

    def __init__(self, wave: Wave) -> None:
        self._wave, self._thread = wave, ThreadPoolExecutor(1)
        self._pending: Future | None = None

    def write(self, task: Task, contents: Contents) -> None:
        self._finish()
        entry = task.job.stage, task.key, contents, task.provenance, self._wave.replace
        self._pending = self._thread.submit(self._wave.store.put, *entry)

    def close(self) -> None:
        self._thread.shutdown()
        self._finish()

    def _finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


def progress_bar(console: Console) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description:<11}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        speed_estimate_period=3600,
        refresh_per_second=1,
    )
