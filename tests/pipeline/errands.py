"""Tasks that misbehave on request. Other ranks import them from here."""

import os
import signal
import time
from dataclasses import dataclass

from moralpath.config import Compute
from moralpath.errors import FitError, MoralpathError
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.tasks import Task, Wave
from stores import Contents, digest


@dataclass(frozen=True, eq=False, kw_only=True)
class Errand(Job):
    stage: str
    function: object

    def compute(self, workbench):
        return self.function()


def wave(store, stage, *functions):
    """The functions are dealt to the ranks in turn. A job's key is its number."""
    tasks = [
        Task(Errand(stage=stage, function=function), str(number), digest(number), {}, {}, str(number))
        for number, function in enumerate(functions)
    ]
    return Wave(tasks, store, Compute())


def sign():
    import torch.distributed as dist

    return Contents(facts={"pid": os.getpid(), "rank": dist.get_rank() if dist.is_initialized() else 0})


def refuse():
    raise MoralpathError("Refused.")


def crash():
    raise ZeroDivisionError


def exhaust():
    raise RuntimeError("CUDA error: out of memory")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def terminate():
    signal.raise_signal(signal.SIGTERM)
    return sign()


def interrupt():
    signal.raise_signal(signal.SIGINT)


def interrupt_rank_zero_and_work_on():
    time.sleep(1)  # By now rank 0 is most likely waiting, which is the harder case.
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(120)
    return sign()


def give_up():
    raise FitError("No fit.")


def cut_the_network():
    """What gloo raises where a peer cannot be reached, though it lives."""
    import torch.distributed as dist

    def unreachable(*_, **__):
        dist.barrier = barrier
        raise RuntimeError("[gloo/pair.cc:1] Read error: No route to host")

    barrier, dist.barrier = dist.barrier, unreachable
    return sign()


def train():
    """One step of `Trainer.fit` on the ranks at hand, where each pulls a weight toward its own number."""
    import torch
    from lightning import LightningModule, Trainer
    from lightning.pytorch.plugins.environments import TorchElasticEnvironment

    class Pull(LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return (self.weight - batch).square().sum() / 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    module, numbers = Pull(), torch.utils.data.DataLoader([2.0, 4.0])
    trainer = Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=2,
        plugins=[TorchElasticEnvironment()],
        max_epochs=1,
        barebones=True,
    )
    trainer.fit(module, numbers)
    return Contents(facts={"weight": float(module.weight.detach())})
