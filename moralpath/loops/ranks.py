"""The processes of a run. Rank 0 plans, prints and writes the outputs; the others only take waves of tasks.

Under torchrun the ranks exist already. Otherwise rank 0 starts them, when there first is work.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from moralpath.errors import MoralpathError
from moralpath.models.loading import choose_device

READY = b"ready"
_TO_JOIN = timedelta(minutes=10)
_TO_WORK = timedelta(days=7)


class RankLost(MoralpathError):
    def __init__(self, *_: object) -> None:
        super().__init__("A rank died or never joined. Finished chunks are kept: run again to resume.")


class Ranks:
    """This process's place among them."""

    def __init__(
        self, accelerator: str, rank: int = 0, size: int = 1, local_rank: int = 0, meeting: str = "env://"
    ):
        self.rank, self.size = rank, size
        self.device = choose_device(accelerator, local_rank)
        self.in_step = True
        """Whether all ranks can end together. Not so once one has left in the middle of a wave."""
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
                self._wait_for_all()
                dist.all_gather_object(messages, message, group=self._messages)
        return messages

    def close(self) -> None:
        if self.size > 1:
            if not self.in_step and dist.group.WORLD:  # NCCL's orderly exit would wait for the others.
                dist.group.WORLD.abort()
            dist.destroy_process_group()

    def _wait_for_all(self) -> None:
        """By polling, since a blocking call would hold up Ctrl-C until the slowest rank is done."""
        arrival = dist.barrier(self._messages, async_op=True)
        while not arrival.is_completed():
            time.sleep(0.005)
        arrival.wait()


@contextmanager
def _all_alive() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost from error


def torchrun_ranks(accelerator: str) -> closing[Ranks]:
    rank, size, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    return closing(Ranks(accelerator, rank, size, local_rank))


@contextmanager
def started_ranks(accelerator: str, size: int) -> Iterator[Ranks]:
    """Be rank 0 of `size` processes on this machine."""
    choose_device(accelerator, size - 1)
    if size > 1 and "lo" in dict(socket.if_nameindex()).values():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory()), "meeting").as_uri()
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // size))
        followers = [stack.enter_context(_follower(accelerator, n, size, meeting)) for n in range(1, size)]
        # One that dies on its way would keep the others waiting for all of _TO_JOIN.
        if not all(follower.stdout and follower.stdout.read().endswith(READY) for follower in followers):
            raise RankLost
        ranks = stack.enter_context(closing(Ranks(accelerator, 0, size, 0, meeting)))
        try:
            yield ranks
        finally:
            for follower in [] if ranks.in_step else followers:  # Or closing would wait for their share.
                follower.kill()


@contextmanager
def _follower(accelerator: str, rank: int, size: int, meeting: str) -> Iterator[subprocess.Popen]:
    program = [sys.executable, "-P", "-m", "moralpath.loops.follower"]
    inherited = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONPATH": os.pathsep.join(sys.path)}
    # In a session of its own it gets no Ctrl-C: it ends when its input closes, however rank 0 ended.
    with subprocess.Popen(
        [*program, accelerator, str(rank), str(size), meeting],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | inherited,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
