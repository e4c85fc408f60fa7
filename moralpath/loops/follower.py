"""The program of a rank that rank 0 started."""

import os
import sys
import threading
from contextlib import suppress

from moralpath.errors import MoralpathError


def _end_with_rank_zero() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(accelerator: str, rank: str, size: str, meeting: str) -> None:
    threading.Thread(target=_end_with_rank_zero, daemon=True).start()
    from moralpath.loops.ranks import Ranks
    from moralpath.loops.worker import Worker

    with suppress(MoralpathError):  # Rank 0 reports it.
        Worker(Ranks(accelerator, int(rank), int(size), int(rank), meeting)).follow()


if __name__ == "__main__":
    main(*sys.argv[1:])
