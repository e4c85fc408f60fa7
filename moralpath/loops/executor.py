"""Where waves go to be run. Nothing heavy is imported, loaded or started until one arrives."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console

from moralpath.loops.tasks import Wave

if TYPE_CHECKING:
    from moralpath.loops.worker import Worker


class Executor:
    """A context that keeps its ranks, and their loaded model, from one wave to the next.

    Under torchrun only rank 0 gets past the `with`: the others work for it, and then exit.
    """

    def __init__(self, devices: int, accelerator: str, console: Console) -> None:
        self._devices, self._accelerator, self._console = devices, accelerator, console
        self._torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        self._stack = ExitStack()
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        if self._torchrun:
            worker = self._started()
            if os.environ["RANK"] != "0":
                with self._stack:
                    worker.follow()
                raise SystemExit(0)
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        with self._stack:
            # After Ctrl-C the others are still in their wave, and would keep this one waiting.
            if self._worker and self._torchrun and kind is not KeyboardInterrupt:
                self._worker.dismiss()

    def run(self, wave: Wave) -> None:
        self._started().lead(wave)

    def _started(self) -> "Worker":
        if self._worker is None:
            from moralpath.loops.ranks import started_ranks, torchrun_ranks
            from moralpath.loops.worker import Worker

            accelerator = self._accelerator
            ranks = (
                torchrun_ranks(accelerator) if self._torchrun else started_ranks(accelerator, self._devices)
            )
            self._worker = Worker(self._stack.enter_context(ranks), self._console)
        return self._worker
