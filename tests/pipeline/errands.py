"""Tasks that misbehave on request. Other ranks import them from here."""

import os
import signal
import time
from dataclasses import dataclass

import psutil
import torch
import torch.distributed as dist
from lightning import LightningModule

from moralpath.config import Config
from moralpath.errors import FitError, MoralpathError
from moralpath.pipeline import Contents, Job
from moralpath.pipeline.tasks import Task, Wave
from stores import digest


@dataclass(frozen=True, eq=False, kw_only=True)
class Errand(Job):
    stage: str
    function: object
    trains: bool

    def compute(self, workbench):
        return self.function(workbench)


def wave(store, stage, *functions, trains=False):
    """The functions are dealt to the ranks in turn. A job's key is its number."""
    jobs = [Errand(stage=stage, function=function, trains=trains) for function in functions]
    tasks = [Task(job, str(number), digest(number), {}, {}, str(number)) for number, job in enumerate(jobs)]
    return Wave(tasks, store, Config(out=str(store.root / "out")))


def sign(_):
    listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    rank = dist.get_rank() if dist.is_initialized() else 0
    return Contents(facts={"pid": os.getpid(), "rank": rank, "listening": listening})


def refuse(_):
    raise MoralpathError("Refused.")


def crash(_):
    raise ZeroDivisionError


def exhaust(_):
    raise RuntimeError("CUDA error: out of memory")


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def terminate(workbench):
    signal.raise_signal(signal.SIGTERM)
    return sign(workbench)


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


def interrupt_the_user_and_work_on(workbench):
    os.kill(psutil.Process().parent().ppid(), signal.SIGINT)
    time.sleep(120)
    return sign(workbench)


def give_up(_):
    raise FitError("No fit.")


def cut_the_network(workbench):
    """What gloo raises where a peer cannot be reached, though it lives."""

    def unreachable(*_, **__):
        raise RuntimeError("[gloo/pair.cc:1] Read error: No route to host")

    dist.all_gather_object = unreachable
    return sign(workbench)


class Pull(LightningModule):
    """Each rank pulls one weight toward its own number, 2 or 4."""

    def __init__(self, failing_rank=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.failing_rank = failing_rank

    def training_step(self, batch):
        if self.global_rank == self.failing_rank:
            raise MoralpathError("One rank failed.")
        self.log("loss", loss := (self.weight - batch[self.global_rank]).square() / 2)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def train(workbench, failing_rank=None):
    module = Pull(failing_rank)
    workbench.trainer(max_epochs=1, log_every_n_steps=1).fit(module, iter([torch.tensor([2.0, 4.0])]))
    return Contents(facts={"weight": float(module.weight.detach())})
