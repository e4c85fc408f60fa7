"""Describes an answer that is being generated, and keeps track of those that are open."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from moralpath.bundle.contents import Bundle
from moralpath.data.mixes import Mix
from moralpath.models.chat import Ids
from moralpath.serve.limits import ApiError
from moralpath.serve.sampling import Sampler, Token

STOPPED = "The model has stopped. See the server's log."


@dataclass(frozen=True)
class Generation:
    """Describes one answer. The model's thread calls `deliver` with each token, or with what went wrong."""

    prompt: Ids
    max_tokens: int
    sampler: Sampler
    deliver: Callable[[Token | ApiError], None]
    bundle: Bundle
    mix: Mix
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    begun_tokens: int = 0
    """This many of the prompt's last tokens begin the answer, and so are steered too."""

    @property
    def first_steered(self) -> int:
        """Returns the position at which steering begins."""
        return 0 if self.bundle.all_positions else len(self.prompt) - self.begun_tokens - 1


class Generator:
    """Generates answers in a background thread. A subclass decides how they share the model."""

    def __init__(self) -> None:
        self._open: dict[str, Generation] = {}
        self._final_error: ApiError | None = None

    def run(self) -> AbstractContextManager[None]:
        """Runs the background thread for the length of a `with` block. Open answers end with the block."""
        raise NotImplementedError

    def submit(self, generation: Generation) -> None:
        """Queues an answer. The caller must `cancel` it in the end, even if it has finished."""
        raise NotImplementedError

    def cancel(self, generation: Generation) -> None:
        """Stops an answer, and forgets it."""
        self._open.pop(generation.id, None)

    @property
    def running(self) -> bool:
        """Returns whether it still takes answers. It stops for good only if it cannot start again."""
        return self._final_error is None

    def require_open(self) -> None:
        """Raises the error that `end_all` was given, if it has been called."""
        if self._final_error:
            raise ApiError(str(self._final_error), self._final_error.status)

    def end_all(self, error: ApiError) -> None:
        """Ends every open answer with this error, and refuses all later ones."""
        self._final_error = error
        self._fail_open_answers(error)

    def _fail_open_answers(self, error: ApiError) -> None:
        for generation in list(self._open.values()):
            generation.deliver(error)
            self.cancel(generation)


def in_temporary_thread(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function that uses torch in a thread that ends afterwards.

    A thread that has used torch keeps its OpenMP workers until it ends. With more workers than cores they all
    sleep between operations, which slows decoding. So only the generating thread may keep any.
    """
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *args).result()
