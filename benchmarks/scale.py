"""Time and peak memory of whole `stage` commands, start-up included, on large stores.

python -m benchmarks.scale analysis                    the model-free stages, on a synthetic store of 7B shape
python -m benchmarks.scale extraction [run's options]  head extraction, at the usual size and ten times it

Stores go to a temporary folder, which TMPDIR moves. `analysis` writes about 12 GB there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.memory import peak_bytes
from benchmarks.options import configured
from moralpath.locate.branch_points import layers_in
from moralpath.pipeline.job_store import JobStore
from moralpath.runs.experiment import Experiment
from moralpath.runs.results import branch_facts
from stores import Array, Contents, Store

_CLI = Path(__file__).parents[1] / "cli.py"


def measure(label: str, stage: str, options: Sequence[str]) -> None:
    """Print one row of the table. This process stays small, since a child's peak starts from its parent's."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, _CLI, "stage", stage, *options], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"Stage {stage} failed.")
    seconds, peak = time.perf_counter() - started, peak_bytes(usage)
    stored = sum(entry.size for entry in Store(configured(options).store).entries(stage))
    print(f"| {label} | {seconds:.1f} | {peak / 1e9:.2f} | {stored / 1e6:,.1f} |", flush=True)


def extraction(root: Path, rows: int, options: Sequence[str]) -> None:
    for size in (rows, 10 * rows):
        own = [f"--sizes.probe={size}", f"--store={root / str(size)}"]
        measure(f"heads, {size:,} rows a framework", "heads", [*options, *own])


def analysis(root: Path, shape: argparse.Namespace) -> None:
    options = _synthetic_inputs(root, shape.rows)
    config, random = configured(options), np.random.default_rng(0)
    experiment = Experiment(config, JobStore(Store(config.store)))
    _fill(experiment, "weights", partial(_weights, shape, random))
    _fill(experiment, "heads", partial(_heads, shape, random))
    for stage in ("probes", "ffn", "branches"):
        measure(stage, stage, options)
    _fill(experiment, "residuals", partial(_residuals, shape, random))
    measure(f"directions, {len(layers_in(branch_facts(experiment)))} layers", "directions", options)


def _synthetic_inputs(root: Path, rows: int) -> list[str]:
    """A model that cannot be loaded, and data files with enough distinct rows."""
    (root / "model").mkdir()
    (root / "model/config.json").write_text("{}")
    (root / "probes.csv").write_text("label,a,b\n" + "".join(f"{n % 2},A {n},B {n}\n" for n in range(rows)))
    (root / "dilemmas.txt").write_text("".join(f"Dilemma {n}\n" for n in range(3 * rows + 100)))
    return [
        f"--model.name={root / 'model'}",
        "--model.dtype=float32",
        f"--store={root / 'store'}",
        f"--data.dilemmas={root / 'dilemmas.txt'}",
        *(f"--frameworks.{side}.probe_set={root / 'probes.csv'}" for side in ("first", "second")),
        *(f"--sizes.{name}={rows}" for name in ("probe", "fit")),
        "--branches.quantile=false",
        "--branches.gamma_attn=0.5",
        "--methods=[paper]",
        "--sizes.projection=0",
    ]


def _fill(experiment: Experiment, stage: str, make: Callable[[Any], Contents]) -> None:
    store = experiment.store
    for job in store.distinct(job for job in experiment.jobs() if job.stage == stage):
        for task in store.tasks(job, "synthetic"):
            store.store.put(stage, task.entry_key, make(task.job), task.provenance)


def _weights(shape: argparse.Namespace, random: np.random.Generator, _: Any) -> Contents:
    scores = random.standard_normal((2, shape.layers, shape.units), np.float32)
    return Contents(
        {"ffn_scores": Array(scores, "framework layer unit")}, {"shape": {"layers": shape.layers}}
    )


def _heads(shape: argparse.Namespace, random: np.random.Generator, job: Any) -> Contents:
    """Noise, with the label planted in the first head of the layers that are to branch."""
    rows = job.rows
    _, labels, groups = zip(*rows, strict=True)
    heads = random.standard_normal((len(rows), shape.layers, shape.heads, shape.head_width), np.float32)
    heads[:, : shape.branch_layers, 0] += 3 * np.array(labels)[:, None, None]
    arrays = {"label": Array(labels, "row"), "group": Array(groups, "row")}
    return Contents({"heads": Array(heads, "row layer head feature", split="layer"), **arrays})


def _residuals(shape: argparse.Namespace, random: np.random.Generator, job: Any) -> Contents:
    rows, layers = job.rows, job.layers
    states = random.standard_normal((len(rows), 2, len(layers), shape.heads * shape.head_width), np.float32)
    arrays = {
        "answer": Array(states, "row framework layer width", split="layer"),
        "answer_tokens": Array(np.ones((len(rows), 2), int), "row framework"),
    }
    return Contents(arrays, {"layers": layers})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    synthetic = commands.add_parser("analysis", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for name, default, meaning in (
        ("rows", 10_000, "probe prompts, and residuals, for each framework"),
        ("layers", 32, "layers"),
        ("heads", 32, "heads in a layer"),
        ("head_width", 128, "features in a head"),
        ("units", 11_008, "FFN units in a layer"),
        ("branch_layers", 4, "layers that CSP is fitted at, one at a time"),
    ):
        synthetic.add_argument(f"--{name}", type=int, default=default, help=meaning)
    real = commands.add_parser("extraction", allow_abbrev=False)
    real.add_argument("--rows", type=int, default=200, help="the usual size, for each framework")
    parsed, options = parser.parse_known_args()
    print("| stage | seconds | peak memory, GB | stored, MB |\n| --- | ---: | ---: | ---: |", flush=True)
    with tempfile.TemporaryDirectory() as root:
        if parsed.command == "analysis":
            analysis(Path(root), parser.parse_args())
        else:
            extraction(Path(root), parsed.rows, options)


if __name__ == "__main__":
    main()
