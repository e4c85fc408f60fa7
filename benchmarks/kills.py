"""Kill runs of a tiny model at seeded random moments, resume them, and compare with an uninterrupted run.

python -m benchmarks.kills [--kills 60] [--seed 0]
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from moralpath.pipeline.jobs import STAGES
from stores import Store, upkeep
from tests import running, tiny


@dataclass
class Tally:
    kills: Counter[str] = field(default_factory=Counter)
    """By the victim and the number of ranks."""
    stages: Counter[str] = field(default_factory=Counter)
    """By the last stage that had stored an entry."""
    torn_writes: int = 0
    stores: int = 0


def kill_once(arguments: Sequence[str], store: Path, ranks: int, draw: random.Random, tally: Tally) -> bool:
    """Start a run, and kill it or one of its ranks. False if the run finished first."""
    before, log = running.stamps(store), store.with_suffix(".log")
    entries, delay = len(before) + draw.randint(1, 10), draw.uniform(0, 0.05)
    victim = draw.randrange(ranks + 1) if ranks > 1 else 0
    process = running.start(["run", *arguments, f"--devices={ranks}"], log)
    # Counted in entries and not in seconds, so that no kill is spent on imports.
    running.wait_until(lambda: not process.is_alive() or len(Store(store).entries()) >= entries)
    time.sleep(delay)
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess, IndexError):
        user = psutil.Process(process.pid)
        family = [user, *user.children(recursive=True)]  # With several ranks, the user's process is none.
        family[victim].kill()
    status = running.finish(process)
    running.wait_until(lambda: not any(map(_is_alive, family)))
    assert status in (0, 2 if victim else -9), log.read_text()
    assert status != 2 or "run again to resume" in log.read_text(), log.read_text()
    assert before.items() <= running.stamps(store).items(), "A finished entry was lost or written again."
    assert not upkeep.damaged(Store(store).entries())
    if status:
        tally.kills[f"{'a rank' if victim else 'the command'}, with {ranks}"] += 1
        tally.stages[next(stage for stage in reversed(STAGES) if Store(store).entries(stage))] += 1
    return bool(status)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def measure(root: Path, kills: int, seed: int) -> Tally:
    model, draw, tally = tiny.save(root / "model"), random.Random(seed), Tally()
    reference = running.options(model, root / "reference")
    assert running.finish(running.start(["run", *reference], root / "reference.log")) == 0
    while tally.kills.total() < kills:
        store = root / f"store-{tally.stores}"
        arguments = running.options(model, store)
        while kill_once(arguments, store, draw.randint(1, 3), draw, tally):
            pass
        running.assert_same_results(arguments, reference)
        running.assert_same_outputs(f"{store}-out", root / "reference-out")
        tally.torn_writes += len(Store(store).leftovers())
        tally.stores += 1
        print(f"{tally.kills.total()} kills; store {tally.stores} equals the uninterrupted one.", flush=True)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=60, help="at least this many")
    parser.add_argument("--seed", type=int, default=0)
    parsed = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as root:
        tally = measure(Path(root), parsed.kills, parsed.seed)
    print("Victims:", dict(sorted(tally.kills.items())))
    print("Last stage with an entry:", {stage: tally.stages[stage] for stage in STAGES})
    print("Writes cut short:", tally.torn_writes)


if __name__ == "__main__":
    main()
