"""`Trainer.fit` on the ranks that Fabric has joined already."""

import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning import LightningModule, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader, Dataset

from moralpath.pipeline.team import quiet
from moralpath.pipeline.workbench import Workbench


def fit(
    workbench: Workbench,
    module: LightningModule,
    training: Dataset,
    tuning: Dataset,
    on_step: Callable[[int], None],
) -> None:
    """One pass over `training`, and then one over `tuning`. Every rank gets every item, as a whole batch."""
    fabric: Any = workbench.fabric
    several = fabric.world_size > 1
    with quiet("lightning.fabric", "lightning.pytorch"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # Advice on workers, loggers and idle GPUs.
        trainer = Trainer(
            accelerator=fabric.device.type,
            devices=fabric.strategy.num_processes if several else 1,
            num_nodes=fabric.strategy.num_nodes if several else 1,
            strategy="ddp" if several else "auto",
            plugins=[TorchElasticEnvironment() if several else LightningEnvironment()],
            max_epochs=1,
            gradient_clip_val=1.0,
            use_distributed_sampler=False,
            num_sanity_val_steps=0,
            callbacks=[LambdaCallback(on_train_batch_end=lambda *given: on_step(given[-1] + 1))],
            # The store keeps the state, and the stage has a bar.
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        loaders = [DataLoader(own, batch_size=None, collate_fn=_whole) for own in (training, tuning)]
        with _usual_signals(trainer):
            trainer.fit(module, loaders[0], loaders[1])


def _whole(item: Any) -> Any:
    return item


@contextmanager
def _usual_signals(trainer: Trainer) -> Iterator[None]:
    """A Trainer turns Ctrl-C and SIGTERM into exits of its own, and one of them looks like success."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM) from None
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
