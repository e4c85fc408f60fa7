"""Work with torch beside the batching thread.

Each thread that has used torch keeps helper threads until it ends. With more of those than cores, OpenMP puts
them all to sleep between operations, which slows decoding. So only the batching thread may keep any.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")


def in_temporary_thread(work: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@contextmanager
def without_helpers() -> Iterator[None]:
    """For long work that Ctrl-C must be able to stop, and that so belongs in the main thread."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
