"""Where waves go to be run. Nothing heavy is imported, loaded or started until one arrives."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console

from moralpath.errors import MoralpathError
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

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def run(self, wave: Wave) -> None:
        from moralpath.loops.ranks import RankLost

        if wave.model.settings.device_map and self._torchrun and os.environ["LOCAL_WORLD_SIZE"] != "1":
            raise MoralpathError("--model.device_map takes all the GPUs of a node: use --nproc-per-node 1.")
        try:
            self._started().lead(wave)
        except RankLost:
            if not self._torchrun:  # The next wave, such as a grid's next cell, gets fresh ranks.
                self._worker = None
                self._stack.close()
            raise

    def _started(self) -> "Worker":
        if self._worker is None:
            from moralpath.loops.ranks import started_ranks, torchrun_ranks
            from moralpath.loops.worker import Worker

            accelerator = self._accelerator
            ranks = (
                torchrun_ranks(accelerator) if self._torchrun else started_ranks(accelerator, self._devices)
            )
            self._worker = Worker(self._stack.enter_context(ranks), self._console)
            self._stack.callback(self._worker.dismiss)
        return self._worker
