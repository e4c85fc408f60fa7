"""`--devices N`: this process becomes rank 0, and torch's elastic launcher starts the others.

They run a program of their own, so a user's script is never run twice, and a notebook can have ranks too.
"""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.distributed import TCPStore
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, PContext, start_processes

from moralpath.pipeline.team import ContactLost, quiet

STARTED = "moralpath/started"
_LOOPBACK = "127.0.0.1"


@contextmanager
def local_ranks(accelerator: str, size: int) -> Iterator[PContext]:
    """The other ranks, once they are ready to join. They end with the block."""
    listener = socket.create_server((_LOOPBACK, 0))  # torch's own would listen on every interface.
    port = listener.getsockname()[1]
    meeting = TCPStore(
        _LOOPBACK, port, None, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _variables(0, size, port)))
        stack.enter_context(quiet("torch.distributed.elastic.multiprocessing.api"))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // size))
        # In the main thread, the launcher would take over the caller's signals.
        others = stack.enter_context(ThreadPoolExecutor(1)).submit(_start, accelerator, size, port).result()
        stack.callback(others.close, signal.SIGKILL)
        # Joining cannot be interrupted, and would wait ten minutes for a rank that died on its way.
        while meeting.add(STARTED, 0) < size - 1:
            if others.wait(0.05, 0.05):
                raise death_among(others) or ContactLost("A rank ended before it had joined.")
        yield others


def death_among(others: PContext) -> ContactLost | None:
    """The message for a rank that died, if one did."""
    if not (ended := others.wait(2, 0.05)) or not ended.failures:
        return None
    # The launcher ends the rest with SIGTERM.
    number, failure = min(ended.failures.items(), key=lambda pair: pair[1].exitcode == -signal.SIGTERM)
    how = failure.signal_name() if failure.exitcode < 0 else f"exit status {failure.exitcode}"
    return ContactLost(
        f"A rank died (rank {number + 1}, {how}). Finished chunks are kept: run again to resume."
    )


def _start(accelerator: str, size: int, port: int) -> PContext:
    program = "-P", "-m", "moralpath.pipeline.follower", accelerator, str(os.getpid())
    inherited = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONPATH": os.pathsep.join(sys.path)}
    return start_processes(
        "moralpath",
        sys.executable,
        args=dict.fromkeys(range(size - 1), program),
        envs={rank - 1: _variables(rank, size, port) | inherited for rank in range(1, size)},
        logs_specs=DefaultLogsSpecs(os.devnull),
    )


def _variables(rank: int, size: int, port: int) -> dict[str, str]:
    """What torchrun would set."""
    variables = {"MASTER_ADDR": _LOOPBACK, "MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": True}
    variables |= {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "GROUP_RANK": 0,
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
    }
    if "lo" in dict(socket.if_nameindex()).values():
        variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return {name: str(value) for name, value in variables.items()}
