"""The command behind `--devices N`. Its first process is rank 0, and gets each wave from the user's process.

Lightning starts the other ranks by running this command again. That is why it is a command of its own: the
user's script is never run twice, and a notebook can have several ranks too.
"""

import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from rich.console import Console
from torch.distributed import TCPStore

from moralpath.errors import MoralpathError
from moralpath.pipeline.worker import Worker


def main(accelerator: str, devices: str, descriptor: str, quiet: str) -> None:
    """Works on waves until the user's process has no more, or until the first error."""
    threading.Thread(target=_end_with_the_user, daemon=True).start()
    console = Console(stderr=True, quiet=quiet == "True")
    if "LOCAL_RANK" in os.environ:
        try:
            return Worker(accelerator, console, int(devices)).follow()
        except MoralpathError as error:
            sys.exit(f"Rank {os.environ['LOCAL_RANK']}: {error}")
    user = Connection(int(descriptor))
    _rendezvous = _listen_on_loopback()
    try:
        worker = Worker(accelerator, console, int(devices))
        with suppress(EOFError):
            while True:
                user.send(worker.lead(user.recv()))
        worker.close()
    except MoralpathError as error:
        user.send(error)
    except Exception as error:
        error.add_note(traceback.format_exc())  # A pickled error loses its traceback.
        user.send(error)


def _listen_on_loopback() -> TCPStore:
    """Opens the ranks' meeting point. They exchange pickles, and torch would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    address, port = listener.getsockname()
    os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
    if "lo" in dict(socket.if_nameindex()).values():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    return TCPStore(address, port, None, True, wait_for_workers=False, master_listen_fd=listener.detach())


def _end_with_the_user() -> None:
    """Standard input is a pipe from the user's process, which closes however that ends, even by `kill -9`."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
