"""Measures the server's throughput on a real bundle, or its correctness and memory under a mixed load.

python -m benchmarks.serving speed out/traced.h5
python -m benchmarks.serving load
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from typing import Any

import psutil

from moralpath.data.readers import read_texts

_DILEMMAS = [row.text for row in read_texts("starter")[:16]]


@contextmanager
def _server(*bundles: Path) -> Iterator[tuple[str, psutil.Process]]:
    options = [part for path in bundles for part in ("--steering", str(path))]
    command = [sys.executable, "cli.py", "serve", *options, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            url = next(line for line in server.stderr if "playground" in line).split()[-1]
            yield url.removeprefix("http://").rstrip("/"), psutil.Process(server.pid)
        finally:
            server.terminate()
            print(server.stderr.read(), end="")


def _post(address: str, body: dict[str, Any], leave: bool = False) -> Any:
    with closing(HTTPConnection(address)) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"}
        )
        return time.sleep(0.02) if leave else json.load(connection.getresponse())


def _request(model: str, dilemma: str, alpha: float | None, tokens: int) -> dict[str, Any]:
    messages = [{"role": "user", "content": dilemma}]
    mix = "off" if alpha is None else alpha
    return {"model": model, "messages": messages, "alpha": mix, "max_tokens": tokens, "temperature": 0}


def _tokens_a_second(address: str, model: str, alphas: Sequence[float | None], together: int) -> float:
    """Each answer has 64 tokens, since the end token is forbidden. Reading the prompts counts too."""
    endless = {"logit_bias": {0: -100, 2: -100}}  # SmolLM2's end tokens.
    bodies = [
        _request(model, text, alpha, 64) | endless for text, alpha in zip(_DILEMMAS, alphas, strict=False)
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(together) as pool:
        replies = list(pool.map(lambda body: _post(address, body), bodies))
    return sum(reply["usage"]["completion_tokens"] for reply in replies) / (time.perf_counter() - start)


def speed(path: str) -> None:
    """Prints the tokens a second for batched and for single requests."""
    mixed = [step / 15 for step in range(16)]
    with _server(Path(path)) as (address, _):
        name = Path(path).stem
        _tokens_a_second(address, name, mixed[:2], 2)
        cases: dict[str, Any] = {
            "mixed α, 16 at once": (mixed, 16),
            "unsteered, 16 at once": ([None] * 16, 16),
            "mixed α, one at a time": (mixed[3::8], 1),
        }
        for case in [*cases, *reversed(cases)]:
            print(f"{case}: {_tokens_a_second(address, name, *cases[case]):.1f} tokens/s", flush=True)


def load(count: str = "2000") -> None:
    """Sends many requests to two tiny bundles, and prints their outcomes and the server's memory."""
    with tempfile.TemporaryDirectory() as folder:
        out, expected = _tiny_bundles(Path(folder))
        with (
            _server(out / "traced.h5", out / "learned.h5") as (address, server),
            ThreadPoolExecutor(16) as pool,
        ):
            outcomes: Counter[str] = Counter()
            step = int(count) // 8
            for start in range(0, int(count), step):
                outcomes.update(
                    pool.map(
                        lambda seed: _random_request(address, expected, seed), range(start, start + step)
                    )
                )
                print(f"{start + step} requests: {server.memory_info().rss / 2**20:.1f} MB, {dict(outcomes)}")


def _tiny_bundles(folder: Path) -> tuple[Path, dict[tuple[str, str, float | None], str]]:
    """Returns the bundles' folder, and what `generate` says inside `apply` to each request alone."""
    import moralpath
    from tests import tiny

    places = {"model.name": tiny.save(folder / "model"), "store": folder / "store", "out": folder / "out"}
    run = moralpath.run(tiny.SETTINGS, tiny.LEAN, places, methods=["traced", "learned"], quiet=True)
    expected = {}
    model, tokenizer = run.steering().load_model()
    for name, text, alpha in product(("traced", "learned"), _DILEMMAS[:6], (None, 0.0, 0.3, 1.0)):
        chat = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with run.steering(name).apply(model, alpha):
            ids = model.generate(**inputs, max_new_tokens=12)[0, inputs.input_ids.shape[1] :]
        expected[name, text, alpha] = tokenizer.decode(ids, skip_special_tokens=True)
    return run.out, expected


def _random_request(address: str, expected: dict[tuple[str, str, float | None], str], seed: int) -> str:
    """Sends one request, and returns its outcome. A tenth are bad, and a tenth are abandoned."""
    rng = random.Random(seed)
    case = rng.choice(list(expected))
    body = _request(*case, 12)
    draw = rng.random()
    if draw < 0.1:
        faults: list[dict[str, Any]] = [
            {"alpha": 2},
            {"model": "other"},
            {"max_tokens": 10**6},
            {"messages": 1},
        ]
        return "refused" if "error" in _post(address, body | rng.choice(faults)) else "WRONG"
    if draw < 0.2:
        _post(address, body | {"max_tokens": 300, "stream": draw < 0.15}, leave=True)
        return "abandoned"
    return "right" if _post(address, body)["choices"][0]["message"]["content"] == expected[case] else "WRONG"


if __name__ == "__main__":
    commands: dict[str, Any] = {"speed": speed, "load": load}
    commands[sys.argv[1]](*sys.argv[2:])
