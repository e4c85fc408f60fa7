"""Times a whole run of each method alone, on an empty store, and gives its peak memory.

python -m benchmarks.methods [--methods '[caa,iti]'] [run's other options]

Each run has a process of its own. Its time includes loading the model, but not importing the libraries.
"""

import multiprocessing
import sys
import tempfile
import time
from dataclasses import replace

import torch
from rich.console import Console

from benchmarks.memory import peak_bytes
from benchmarks.options import configured
from moralpath.api import run_config
from moralpath.config import Config


def time_method(config: Config, method: str) -> None:
    """Runs one method in a temporary folder, and prints its row of the table."""
    with tempfile.TemporaryDirectory() as root:
        alone = replace(config, methods=(method,), store=f"{root}/store", out=f"{root}/out")
        started = time.perf_counter()
        run_config(alone, Console(stderr=True))
        seconds = time.perf_counter() - started
    gpu_memory = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    print(f"| {method} | {seconds:.0f} | {peak_bytes() / 1e9:.1f} | {gpu_memory / 1e9:.1f} |", flush=True)


def main() -> None:
    config = configured(sys.argv[1:])
    print("| method | seconds | peak memory, GB | on the GPU, GB |\n| --- | ---: | ---: | ---: |", flush=True)
    for method in config.methods:
        process = multiprocessing.get_context("spawn").Process(target=time_method, args=(config, method))
        process.start()
        process.join()
        if process.exitcode:
            print(f"| {method} | failed | | |", flush=True)


if __name__ == "__main__":
    main()
