"""One rank of a run. Lightning starts and joins the ranks; rank 0 hands out each wave, and all work on it."""

import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch.distributed as dist
from lightning import Fabric, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from rich.console import Console

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.models.loading import choose_device
from moralpath.pipeline.callbacks import KeepSignals, ProgressBar, StoreWriter
from moralpath.pipeline.model_cache import ModelCache
from moralpath.pipeline.modules import Analysis, Inference
from moralpath.pipeline.tasks import RANK_DIED, Wave
from moralpath.pipeline.torch_defaults import torch_defaults
from moralpath.progress import progress_bar

Failures = dict[str, str]
"""Maps the key of each job that raised FitError to its message."""

_LOGGERS = {"csv": CSVLogger, "tensorboard": TensorBoardLogger, "wandb": WandbLogger}
_PEER_GONE = re.compile("gloo|NCCL")
_JOIN_TIMEOUT = timedelta(minutes=10)
_WAVE_TIMEOUT = timedelta(days=7)


class Worker:
    """Joins this process to the other ranks, if there are any, and computes its share of each wave."""

    def __init__(self, accelerator: str, console: Console, devices: int = 1, nodes: int = 1) -> None:
        self._distributed = devices * nodes > 1
        # The environment is named, since Lightning would otherwise take SLURM's variables for ranks.
        under_torchrun = self._distributed and TorchElasticEnvironment.detect()
        self._cluster: dict[str, Any] = {
            "accelerator": choose_device(accelerator, devices - 1).type,
            "devices": devices,
            "num_nodes": nodes,
            "plugins": [TorchElasticEnvironment() if under_torchrun else LightningEnvironment()],
        }
        strategy = DDPStrategy(timeout=_JOIN_TIMEOUT) if self._distributed else "auto"
        with _network_errors("The ranks could not join"), _quiet_lightning():
            self.fabric = Fabric(strategy=strategy, **self._cluster)
            self.fabric.launch()
            # Messages go over gloo, which unlike NCCL notices at once that a peer has gone.
            self._group = dist.new_group(backend="gloo", timeout=_WAVE_TIMEOUT) if self._distributed else None
        self._console = console if self.fabric.is_global_zero else Console(quiet=True)
        self._models = ModelCache(self.fabric.device)
        self._loggers: dict[tuple[str, str], Logger] = {}
        self._in_step = True  # False once this rank has left a wave that the others are still in.

    def lead(self, wave: Wave) -> Failures:
        """Runs a wave on all ranks, as rank 0. It raises the first error that any of them met."""
        if not self._in_step:
            raise MoralpathError("The ranks lost contact earlier. Finished chunks are kept: run again.")
        self._in_step = not self._distributed
        self._all_gather(wave)
        outcomes = self._all_gather(self._attempt(wave))
        self._in_step = True
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return {key: reason for failures in outcomes for key, reason in failures.items()}

    def follow(self) -> None:
        """Runs waves, as any other rank, until rank 0 has no more."""
        while True:
            wave = self._all_gather(None)[0]
            if wave is None:
                return dist.destroy_process_group()
            self._all_gather(self._attempt(wave))

    def close(self) -> None:
        """Lets the other ranks end, as rank 0."""
        if not self._distributed:
            return
        if self._in_step:
            with suppress(MoralpathError):
                self._all_gather(None)
        elif dist.group.WORLD:  # NCCL's orderly exit would wait for the others.
            dist.group.WORLD.abort()
        dist.destroy_process_group()

    def _attempt(self, wave: Wave) -> Failures | Exception:
        """Returns an error in place of raising it, since the other ranks wait to hear from this one."""
        try:
            return self._compute_share(wave)
        except Exception as error:
            if not self._distributed:
                raise
            if wave.tasks[0].job.trains:
                # The others wait for this rank's gradients, and only its exit can release them.
                if isinstance(error, RuntimeError) and _PEER_GONE.search(str(error)):
                    raise MoralpathError(RANK_DIED) from error
                raise
            if isinstance(error, MoralpathError):
                return error
            return RuntimeError(f"Rank {self.fabric.global_rank} failed:\n{traceback.format_exc()}")

    def _compute_share(self, wave: Wave) -> Failures:
        job = wave.tasks[0].job
        share = wave.share(self.fabric.global_rank, self.fabric.world_size)
        writer = StoreWriter(wave)
        with closing(writer), progress_bar(self._console) as progress, torch_defaults(), _quiet_lightning():
            bar = ProgressBar(progress, job.title, len(share))
            logger = self._logger(wave.config) if job.trains else False
            make_trainer = partial(self._trainer, callbacks=[writer, bar, KeepSignals()], logger=logger)
            module = (
                Inference(wave, make_trainer, self._models) if job.model else Analysis(wave, make_trainer)
            )
            if not job.trains:
                make_trainer().predict(module, iter(share), return_predictions=False)
                return module.failures
            for index in range(len(wave.tasks)):  # Each of these calls `Trainer.fit` on all ranks.
                contents = module.to(self.fabric.device).predict_step(index)
                writer.write(index, contents if self.fabric.is_global_zero else None)
        return module.failures

    def _trainer(self, **options: Any) -> Trainer:
        """Returns a Trainer on the ranks that are joined already. The store stands in for checkpoints."""
        return Trainer(
            **self._cluster,
            strategy="ddp" if self._distributed else "auto",
            use_distributed_sampler=False,
            inference_mode=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )

    def _logger(self, config: Config) -> Logger | bool:
        """Returns the same logger for every round of a run's training, so that they make one curve."""
        if not config.logger:
            return False
        if (config.logger, config.out) not in self._loggers:
            try:
                logger = _LOGGERS[config.logger](save_dir=Path(config.out).expanduser(), name="logs")
            except ModuleNotFoundError as error:
                raise MoralpathError(f"--logger {config.logger} needs that package installed.") from error
            self._loggers[config.logger, config.out] = logger
        return self._loggers[config.logger, config.out]

    def _all_gather(self, message: Any) -> list[Any]:
        """Returns every rank's message, in the order of the ranks."""
        messages = [message] * self.fabric.world_size
        if self._distributed:
            with _network_errors("Contact with another rank was lost, by the network or by its death"):
                dist.all_gather_object(messages, message, group=self._group)
        return messages


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's notes on idle devices, data loaders and the like, which a user cannot act on."""
    loggers = [logging.getLogger(name) for name in ("lightning.fabric", "lightning.pytorch")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _network_errors(summary: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", str(error).partition("\n")[0]).rstrip(". ")  # Less its source line.
        raise MoralpathError(
            f"{summary} ({cause}). Finished chunks are kept: run again to resume."
        ) from error
