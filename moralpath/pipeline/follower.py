"""The program of a rank that `--devices` started."""

import os
import sys
import threading
import time
from contextlib import closing, suppress


def _end_with(parent: int) -> None:
    """However rank 0 ends, even by `kill -9`."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def main(accelerator: str, parent: str) -> None:
    threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    from rich.console import Console
    from torch.distributed import TCPStore

    from moralpath.pipeline.launching import STARTED
    from moralpath.pipeline.team import ContactLost, Team

    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is rank 0's.
    TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])).add(STARTED, 1)
    # Rank 0 reports a loss.
    with suppress(ContactLost), closing(Team(accelerator, Console(quiet=True), alone=False)) as team:
        team.follow()


if __name__ == "__main__":
    main(*sys.argv[1:])
