"""The program of a rank that rank 0 started."""

import os
import sys
import threading
from contextlib import closing, suppress

from moralpath.errors import MoralpathError


def _end_with_rank_zero() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(accelerator: str, rank: str, size: str, meeting: str) -> None:
    threading.Thread(target=_end_with_rank_zero, daemon=True).start()
    from moralpath.loops.ranks import READY, Ranks
    from moralpath.loops.worker import Worker

    sys.stdout.flush()
    os.write(sys.stdout.fileno(), READY)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # This closes the pipe that rank 0 is reading.
    with (
        suppress(MoralpathError),  # Rank 0 reports it.
        closing(Ranks(accelerator, int(rank), int(size), int(rank), meeting)) as ranks,
    ):
        Worker(ranks).follow()


if __name__ == "__main__":
    main(*sys.argv[1:])
