"""The processes of a run. Rank 0 plans, prints and writes the outputs; the others only take waves of tasks.

Under torchrun the ranks exist already. Otherwise rank 0 starts them, when there first is work.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from moralpath.errors import MoralpathError
from moralpath.models.loading import choose_device

_TO_JOIN = timedelta(minutes=10)
_TO_WORK = timedelta(days=7)


class Ranks:
    """This process's place among them."""

    def __init__(
        self, accelerator: str, rank: int = 0, size: int = 1, local_rank: int = 0, meeting: str = "env://"
    ):
        self.rank, self.size = rank, size
        self.device = choose_device(accelerator, local_rank)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        if size > 1:
            backend = "nccl" if self.device.type == "cuda" else "gloo"
            with _all_alive():
                dist.init_process_group(backend, meeting, _TO_JOIN, size, rank)
                # Messages go over gloo, which notices at once that a peer has died.
                self._messages = dist.new_group(backend="gloo", timeout=_TO_WORK)

    def exchange(self, message: Any) -> list[Any]:
        """Every rank's message, by rank."""
        messages = [message] * self.size
        if self.size > 1:
            with _all_alive():
                dist.all_gather_object(messages, message, group=self._messages)
        return messages

    def leave(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()


@contextmanager
def _all_alive() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise MoralpathError(
            "A rank died or never joined. Finished chunks are kept: run again to resume."
        ) from error


@contextmanager
def torchrun_ranks(accelerator: str) -> Iterator[Ranks]:
    ranks = Ranks(accelerator, *(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    try:
        yield ranks
    finally:
        ranks.leave()


@contextmanager
def started_ranks(accelerator: str, size: int) -> Iterator[Ranks]:
    """Be rank 0 of `size` processes on this machine."""
    choose_device(accelerator, size - 1)
    all_threads = torch.get_num_threads()
    threads = max(1, all_threads // size)
    if size > 1 and "lo" in dict(socket.if_nameindex()).values():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        meeting = (Path(folder) / "meeting").as_uri()
        followers = [_start(accelerator, rank, size, meeting, threads) for rank in range(1, size)]
        torch.set_num_threads(threads)
        try:
            ranks = Ranks(accelerator, 0, size, 0, meeting)
            try:
                yield ranks
            finally:
                ranks.leave()
        finally:
            torch.set_num_threads(all_threads)
            for follower in followers:
                follower.kill()
                with suppress(OSError):
                    follower.communicate()


def _start(accelerator: str, rank: int, size: int, meeting: str, threads: int) -> subprocess.Popen:
    command = [
        sys.executable,
        "-P",
        "-m",
        "moralpath.loops.follower",
        accelerator,
        str(rank),
        str(size),
        meeting,
    ]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    # In a session of its own it gets no Ctrl-C: it ends when its input closes, however rank 0 ended.
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
