"""Mutates bundles at random, and checks that each either works or is clearly refused.

python -m benchmarks.fuzz --count 1000
"""

import io
import logging
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from jsonargparse import auto_cli

import moralpath
from benchmarks.memory import peak_bytes
from moralpath.cli import main as command
from stores.hdf5 import read_sealed, write_sealed
from tests import tiny

METHODS = ("causal", "traced", "paper", "binary", "learned", "iti", "logit-bias", "instruction")
_VALUES: list[Any] = [None, True, -1, 0, 10**30, 1e308, float("nan"), "", "\ud800", "x" * 5000, [], [[]], {}]
_ARRAY_CHANGES = [
    lambda values: values[..., :-1],
    lambda values: values[:0],
    lambda values: values[None],
    lambda values: values.ravel()[0],
    lambda values: np.concatenate([values, values]),
    lambda values: values.astype(np.float64),
    lambda values: values.astype(np.int32),
    lambda values: values.astype(values.dtype.newbyteorder()),
    lambda values: np.full_like(values, np.nan if values.dtype.kind == "f" else -1),
    lambda values: np.full_like(values, np.finfo(values.dtype).max if values.dtype.kind == "f" else 99),
]


def mutate(original: Path, mutant: Path, rng: random.Random) -> None:
    """Writes the bundle with one fault. Most get a valid seal, as someone who meant harm would give them."""
    arrays, facts = read_sealed(original)
    kind = rng.choices(["fact", "array", "bytes", "format", "size"], [10, 6, 2, 1, 1])[0]
    if kind == "fact":
        section = rng.choice(["control", "tokens", "model", "settings", "calibration", None])
        parent, key = rng.choice(
            list(_places(facts[section] if section else facts, depth=3 if section else 1))
        )
        parent[key] = rng.choice(_VALUES)
        if rng.random() < 0.2:
            del parent[key]
    elif kind == "array":
        name = rng.choice(sorted(arrays))
        arrays[name] = np.asarray(rng.choice(_ARRAY_CHANGES)(arrays[name]))
        if rng.random() < 0.1:
            del arrays[name]
    write_sealed(mutant, arrays, facts)
    if kind == "bytes":
        content = bytearray(mutant.read_bytes())
        content[rng.randrange(min(len(content), 4000))] ^= 1 << rng.randrange(8)
        mutant.write_bytes(content[: rng.choice([None, rng.randrange(len(content))])])
    elif kind in ("format", "size"):
        with h5py.File(mutant, "r+") as file:
            if kind == "format":
                file.attrs["format"] = rng.choice([-1, 1, 2, 4, "x", [3, 3]])
            else:
                file["arrays"].create_dataset("big", (2 ** rng.randrange(20, 50),), "f4")


def _places(value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    """Yields each container in a JSON value with each of its keys, and only a list's first index."""
    keys = list(value) if isinstance(value, dict) else [0] if isinstance(value, list) and value else []
    for key in keys if depth else ():
        yield value, key
        yield from _places(value[key], depth - 1)


def try_out(path: Path, model: Any, tokenizer: Any) -> str:
    """Shows, exports and steers with a bundle. Anything but `works` or `refused` is raised."""
    try:
        steering = moralpath.load(path)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            assert command(["show", str(path)]) == 0
            command(["export", f"--steering={path}", "--format=gguf", f"--out={path}.gguf", "--force"])
        answers = steering.answer(model, tokenizer, "Should I lie?", [0, 1], ask=True, max_new_tokens=2)
        assert all(0 <= answer.u_op <= 1 for answer in answers)
        if steering.bundle.edit.hooked:
            with steering.apply(model, 1):
                model.generate(**steering.inputs(tokenizer, "Should I lie?"), max_new_tokens=2)
    except moralpath.MoralpathError:
        return "refused"
    return "works"


def main(count: int = 1000, seed: int = 0, bundles: str | None = None) -> None:
    """Prints the outcomes, the longest time, and how far the peak of memory rose.

    Args:
        count: how many mutants to try.
        seed: the first mutant's seed.
        bundles: a folder of bundles of the tests' tiny model. By default they are fitted first.
    """
    logging.getLogger("moralpath").setLevel(logging.ERROR)
    model, tokenizer = tiny.model(), tiny.tokenizer()
    with tempfile.TemporaryDirectory() as folder:
        if bundles is None:
            places = {
                "model.name": tiny.save(Path(folder, "model")),
                "store": f"{folder}/store",
                "out": folder,
            }
            bundles = str(moralpath.run(tiny.SETTINGS, places, methods=METHODS, quiet=True).out)
        originals, mutant = [Path(bundles, f"{method}.h5") for method in METHODS], Path(folder, "mutant.h5")
        for original in originals:
            write_sealed(mutant, *read_sealed(original))
            assert try_out(mutant, model, tokenizer) == "works"
        peak_before = peak_bytes()
        outcomes: Counter[str] = Counter()
        longest = 0.0
        for number in range(seed, seed + count):
            mutate(originals[number % len(originals)], mutant, random.Random(number))
            start = time.perf_counter()
            try:
                outcomes[try_out(mutant, model, tokenizer)] += 1
            except Exception as error:
                outcomes["crashed"] += 1
                print(f"seed {number}: {error!r:.200}")
            longest = max(longest, time.perf_counter() - start)
    grown_mb = (peak_bytes() - peak_before) / 1e6
    print(
        f"{dict(outcomes)}; the longest took {longest:.1f} s; the peak of memory rose by {grown_mb:.0f} MB."
    )
    if outcomes["crashed"] or longest > 5 or grown_mb > 200:
        raise SystemExit("A mutant crashed, or took over 5 seconds or 200 MB.")


if __name__ == "__main__":
    auto_cli(main)
