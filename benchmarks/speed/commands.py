"""Whole commands, from the shell's point of view."""

import json
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.memory import peak_bytes
from benchmarks.speed.timing import Row, difference, race
from moralpath.config import Config

_CLI = str(Path(__file__).parents[2] / "cli.py")


def cached_run(config: Config, options: Sequence[str]) -> Iterator[Row]:
    if Path(config.store).exists():
        raise SystemExit(
            f"A first run needs a new --store, and {config.store} exists. Or leave out this row."
        )

    def run() -> list[list[float]]:
        _python(_CLI, "run", *options)
        results = json.loads((Path(config.out) / "results.json").read_text())
        return [figures["u_op"] for figures in results["methods"].values()]

    ((first, expected),), ((again, found),) = race(run, rounds=1), race(run, rounds=3)
    peak = peak_bytes(resource.getrusage(resource.RUSAGE_CHILDREN)) / 1e9
    baseline = f"the first run, which peaks at {peak:.1f} GB"
    yield Row("a fully cached run", again, baseline, first, difference(found, expected, 0))


def light_commands(config: Config, options: Sequence[str]) -> Iterator[Row]:
    commands = {
        "--help": ["--help"],
        "status": ["status", *options],
        "store ls": ["store", "ls", "--store", config.store],
    }
    ways = (partial(_python, _CLI, *command) for command in commands.values())
    (importing, _), *ours = race(partial(_python, "-c", "import torch"), *ways, rounds=5)
    for name, (seconds, _) in zip(commands, ours, strict=True):
        yield Row(name, seconds, "import torch", importing)


def _python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
