"""Tasks that misbehave on request. Other ranks import them from here."""

import os
import signal
import time

from moralpath.config import Compute, Model
from moralpath.errors import MoralpathError
from moralpath.loops.tasks import Task, Wave
from moralpath.models.identity import ModelSpec
from stores import Contents, digest


class Errand(Task):
    def resolve(self):
        return globals()[self.function]


def wave(store, stage, *functions):
    """The functions are dealt to the ranks in turn."""
    tasks = [
        Errand(stage, digest(number), function.__name__, {}, False, {}, str(number))
        for number, function in enumerate(functions)
    ]
    return Wave(tasks, store, ModelSpec(Model()), Compute())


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
