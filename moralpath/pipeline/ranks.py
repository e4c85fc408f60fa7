"""The processes of a run. Nothing heavy is imported, loaded or started until there is work to do."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Self

from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.pipeline.tasks import RANK_DIED, Wave

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE")


class Ranks:
    """Keeps the ranks, and the model that they have loaded, for the length of a `with` block.

    With one device the work runs in this process, and with more in subprocesses. Under torchrun the ranks
    exist already, and only rank 0 gets into the block: the others do the tasks that it sends, and then exit.
    """

    def __init__(self, devices: int, accelerator: str, console: Console) -> None:
        self._devices = devices
        self._accelerator = accelerator
        self._console = console
        self._under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        self._worker: Any = None

    def __enter__(self) -> Self:
        if self._under_torchrun:
            world_size, per_node = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
            if world_size > 1 and world_size % per_node:
                raise MoralpathError("Use the same --nproc-per-node on every node.")
            self._worker = self._make_worker(min(per_node, world_size), max(world_size // per_node, 1))
            if not self._worker.fabric.is_global_zero:
                self._worker.follow()
                raise SystemExit(0)
        return self

    def __exit__(self, *_: Any) -> None:
        if self._worker:
            self._worker.close()

    def run(self, wave: Wave) -> dict[str, str]:
        """Runs independent tasks and stores their results. Returns each FitError's message by job."""
        if self._under_torchrun and wave.config.model.device_map and os.environ["LOCAL_WORLD_SIZE"] != "1":
            raise MoralpathError("--model.device_map takes all the GPUs of a node: use --nproc-per-node 1.")
        if self._worker is None and self._devices == 1:
            self._worker = self._make_worker(1, 1)
        elif self._worker is None:
            self._worker = _WorkerCommand(self._devices, self._accelerator, self._console.quiet)
        return self._worker.lead(wave)

    def _make_worker(self, devices: int, nodes: int) -> Any:
        from moralpath.pipeline.worker import Worker

        return Worker(self._accelerator, self._console, devices, nodes)


class _WorkerCommand:
    """Sends waves to ranks in processes of their own. After any error, the next wave gets fresh ranks."""

    def __init__(self, devices: int, accelerator: str, quiet: bool) -> None:
        self._arguments = accelerator, devices, quiet
        self._process: subprocess.Popen | None = None

    def lead(self, wave: Wave) -> dict[str, str]:
        self._process = self._process or self._start()
        try:
            self._connection.send(wave)
            outcome = self._connection.recv()
        except (EOFError, ConnectionError):
            outcome = MoralpathError(RANK_DIED)
        except KeyboardInterrupt as interrupt:
            outcome = interrupt
        if isinstance(outcome, BaseException):
            self.close(patience=0)
            raise outcome
        return outcome

    def close(self, patience: float = 60) -> None:
        """Gives the ranks `patience` seconds to end by themselves, and then kills them."""
        process, self._process = self._process, None
        if process:
            with process, suppress(ProcessLookupError):
                self._connection.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(patience)
                os.killpg(process.pid, signal.SIGKILL)

    def _start(self) -> subprocess.Popen:
        accelerator, devices, quiet = self._arguments
        self._connection, their_end = Pipe()
        environment = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
        # The ranks import what this process would, and nothing that merely lies in the current folder.
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
        arguments = map(str, (accelerator, devices, their_end.fileno(), quiet))
        with their_end:
            return subprocess.Popen(
                [sys.executable, "-m", "moralpath.pipeline.worker_command", *arguments],
                env=environment,
                stdin=subprocess.PIPE,
                pass_fds=[their_end.fileno()],
                start_new_session=True,
            )
