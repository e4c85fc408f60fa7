"""Run one rank's share of each wave through a Lightning Trainer."""

import logging
import signal
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from rich.console import Console

from moralpath.errors import MoralpathError
from moralpath.loops.callbacks import KeepSigterm, ProgressBar, StoreWriter
from moralpath.loops.modules import AnalysisLoop, ModelLoop
from moralpath.loops.ranks import RankLost, Ranks
from moralpath.loops.tasks import Wave
from moralpath.models.loading import LanguageModel, load_model
from stores import StoreError


class Worker:
    def __init__(self, ranks: Ranks, console: Console | None = None) -> None:
        self._ranks = ranks
        self._console = console if console and ranks.rank == 0 else Console(quiet=True)
        self._loaded: dict[Any, LanguageModel] = {}

    def lead(self, wave: Wave) -> None:
        """As rank 0: run a wave on all ranks, and raise what any of them raised."""
        if not self._ranks.in_step:
            raise RankLost
        self._ranks.in_step = self._ranks.size == 1
        self._ranks.exchange(wave)
        failures = self._ranks.exchange(self._attempt(wave))
        self._ranks.in_step = True
        for failure in filter(None, failures):
            raise failure

    def follow(self) -> None:
        """As another rank: run waves until rank 0 dismisses this one."""
        self._ranks.in_step = False
        while wave := self._ranks.exchange(None)[0]:
            self._ranks.exchange(self._attempt(wave))
        self._ranks.in_step = True

    def dismiss(self) -> None:
        if self._ranks.rank == 0 and self._ranks.in_step:
            with suppress(RankLost):
                self._ranks.exchange(None)

    def _attempt(self, wave: Wave) -> Exception | None:
        """A failure is returned and not raised, since the other ranks are waiting to hear from this one."""
        try:
            self._predict(wave)
        except (MoralpathError, StoreError) as error:
            return error
        except Exception:
            if self._ranks.size == 1:
                raise
            return RuntimeError(f"Rank {self._ranks.rank} failed:\n{traceback.format_exc()}")
        return None

    def _predict(self, wave: Wave) -> None:
        tasks = wave.share(self._ranks.rank, self._ranks.size)
        needs_model = any(task.needs_model for task in tasks)
        loop = ModelLoop(lambda: self._model(wave)) if needs_model else AnalysisLoop()
        progress = ProgressBar(wave.tasks[0].stage, len(wave.tasks), len(tasks), self._console)
        with closing(StoreWriter(wave)) as writer, progress.bar, _as_a_library():
            trainer = self._trainer([writer, progress, KeepSigterm()])
            trainer.predict(loop, _Items(tasks), return_predictions=False)

    def _model(self, wave: Wave) -> LanguageModel:
        which = wave.model.settings, wave.model.checkpoint
        if which not in self._loaded:
            self._loaded.clear()
            self._loaded[which] = load_model(wave.model, self._ranks.device, wave.compute)
        return self._loaded[which].limited(wave.model)

    def _trainer(self, callbacks: list[Any]) -> Trainer:
        ranks, device = self._ranks, self._ranks.device
        return Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            num_nodes=ranks.size,
            strategy=DDPStrategy() if ranks.size > 1 else "auto",
            plugins=[_Joined(ranks.rank)],
            callbacks=callbacks,
            use_distributed_sampler=False,
            inference_mode=False,  # The anchor's gradients need autograd.
            barebones=True,
        )


class _Items:
    """Tasks as one iterable: Lightning takes a list for several data loaders, and refuses an empty one."""

    def __init__(self, tasks: list[Any]) -> None:
        self._tasks = tasks

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tasks)


class _Joined(LightningEnvironment):
    """Ranks that have met already. To Lightning each is a node with one device."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank

    def teardown(self) -> None:
        """The parent's would delete WORLD_SIZE, which torchrun set."""


@contextmanager
def _as_a_library() -> Iterator[None]:
    """Keep a Trainer from printing advice, and from turning Ctrl-C into an exit that then ignores Ctrl-C."""
    on_interrupt, silenced = signal.getsignal(signal.SIGINT), logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SystemExit as interrupted:
        raise KeyboardInterrupt from interrupted
    finally:
        logging.disable(silenced)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
