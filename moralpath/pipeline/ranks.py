"""The processes of a run. Nothing heavy is imported, loaded or started until there is work."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.pipeline.tasks import Wave

if TYPE_CHECKING:
    from torch.distributed.elastic.multiprocessing import PContext

    from moralpath.pipeline.team import Team


class Ranks:
    """A context that keeps the ranks, and their loaded model, from one wave to the next.

    Under torchrun they exist already, and only rank 0 gets past the `with`: the others work, and then exit.
    """

    def __init__(self, devices: int, accelerator: str, console: Console) -> None:
        self._devices, self._accelerator, self._console = devices, accelerator, console
        self._torchrun, self._stack = "TORCHELASTIC_RUN_ID" in os.environ, ExitStack()
        self._team: Team | None = None
        self._started: PContext | None = None

    def __enter__(self) -> Self:
        if self._torchrun and not (team := self._joined()).fabric.is_global_zero:
            from moralpath.pipeline.ambient import default_settings

            with self._stack, default_settings():
                team.follow()
            raise SystemExit(0)
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def run(self, wave: Wave) -> dict[str, str]:
        """Store the wave's entries. Returns, by their keys, why jobs raised FitError."""
        from moralpath.pipeline.ambient import default_settings
        from moralpath.pipeline.launching import death_among
        from moralpath.pipeline.team import ContactLost

        spread = any(task.job.model and task.job.model.settings.device_map for task in wave.tasks)
        if spread and self._torchrun and os.environ["LOCAL_WORLD_SIZE"] != "1":
            raise MoralpathError("--model.device_map takes all the GPUs of a node: use --nproc-per-node 1.")
        try:
            with default_settings():
                return self._joined().lead(wave)
        except ContactLost as lost:
            if self._torchrun:
                raise
            death = death_among(self._started) if self._started else None
            self._team = self._started = None  # The next wave, such as a grid's next cell, gets fresh ranks.
            self._stack.close()
            raise (death or lost) from lost.__cause__

    def _joined(self) -> Team:
        from moralpath.models.loading import choose_device
        from moralpath.pipeline.launching import local_ranks
        from moralpath.pipeline.team import Team

        if self._team is None:
            if self._devices > 1 and not self._torchrun:
                choose_device(self._accelerator, self._devices - 1)
                self._started = self._stack.enter_context(local_ranks(self._accelerator, self._devices))
            alone = not self._torchrun and not self._started
            self._team = self._stack.enter_context(closing(Team(self._accelerator, self._console, alone)))
        return self._team
