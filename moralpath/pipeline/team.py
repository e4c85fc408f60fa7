"""Ranks that Lightning Fabric has joined. Rank 0 hands out waves, and all work on them."""

import logging
import os
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from lightning import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy
from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.models.loading import choose_device
from moralpath.pipeline.tasks import Wave
from moralpath.pipeline.worker import Worker
from stores import StoreError

_TO_JOIN = timedelta(minutes=10)
_TO_WORK = timedelta(days=7)


class ContactLost(MoralpathError):
    """The ranks cannot reach each other."""


class Team:
    """This process among the ranks that the variables of torch's elastic launcher describe, or alone."""

    def __init__(self, accelerator: str, console: Console, alone: bool) -> None:
        size = 1 if alone else int(os.environ["WORLD_SIZE"])
        local = 1 if size == 1 else int(os.environ["LOCAL_WORLD_SIZE"])
        if size % local:
            raise MoralpathError("Every node must run as many ranks: give them one --nproc-per-node.")
        self.fabric = Fabric(
            accelerator=choose_device(accelerator, local - 1).type,
            devices=local,
            num_nodes=size // local,
            strategy=DDPStrategy(timeout=_TO_JOIN) if size > 1 else "auto",
            # Named, since Lightning would also take SLURM's variables for ranks.
            plugins=[TorchElasticEnvironment() if size > 1 else LightningEnvironment()],
        )
        with _explained("The ranks could not join"), quiet("lightning.fabric", "lightning.pytorch"):
            self.fabric.launch()
            # Messages go over gloo, which unlike NCCL notices at once that a peer has gone.
            self._messages = dist.new_group(backend="gloo", timeout=_TO_WORK) if size > 1 else None
        self._worker = Worker(self.fabric, console)
        self._in_step = True
        """Whether all ranks can end together. Not so once one has left in the middle of a wave."""

    def lead(self, wave: Wave) -> dict[str, str]:
        """As rank 0: run a wave on all ranks. It raises what any raised, and returns their failures."""
        if not self._in_step:
            raise ContactLost(
                "The ranks lost contact earlier. Finished chunks are kept: run again to resume."
            )
        self._in_step = not self._messages
        self._exchange(wave)
        outcomes = self._exchange(self._attempt(wave))
        self._in_step = True
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise errors[0]
        return {key: reason for outcome in outcomes for key, reason in outcome.items()}

    def follow(self) -> None:
        """As another rank: run waves until rank 0 has no more."""
        self._in_step = False
        while wave := self._exchange(None)[0]:
            self._exchange(self._attempt(wave))
        self._in_step = True

    def close(self) -> None:
        if not self._messages:
            return
        if self._in_step and self.fabric.is_global_zero:
            with suppress(ContactLost):
                self._exchange(None)
        elif not self._in_step and dist.group.WORLD:  # NCCL's orderly exit would wait for the others.
            dist.group.WORLD.abort()
        dist.destroy_process_group()

    def _attempt(self, wave: Wave) -> dict[str, str] | Exception:
        """An error is returned and not raised, since the other ranks are waiting to hear from this one."""
        try:
            return self._worker.work(wave)
        except (MoralpathError, StoreError) as error:
            return error
        except Exception:
            if not self._messages:
                raise
            return RuntimeError(f"Rank {self.fabric.global_rank} failed:\n{traceback.format_exc()}")

    def _exchange(self, message: Any) -> list[Any]:
        """Every rank's message, by rank."""
        messages = [message] * self.fabric.world_size
        if self._messages:
            with _explained("Contact with another rank was lost, by the network or by its death"):
                # By polling, since a blocking call would hold up Ctrl-C until the slowest rank is done.
                arrival = dist.barrier(self._messages, async_op=True)
                while not arrival.is_completed():
                    time.sleep(0.005)
                arrival.wait()
                dist.all_gather_object(messages, message, group=self._messages)
        return messages


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Without a library's own account of what we report ourselves."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", str(error).partition("\n")[0]).rstrip(". ")  # Less its source line.
        raise ContactLost(f"{what} ({cause}). Finished chunks are kept: run again to resume.") from error
