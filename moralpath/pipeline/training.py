"""The Lightning module that trains the adapters of `learned`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import PackedModel
from moralpath.engine.sweep import Continuation
from moralpath.models.layout import Layout
from moralpath.pipeline.steps import Step

_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Objective:
    """What is minimised, and how fast."""

    weights: Mapping[str, float]
    """Of the mean loss of each kind of example."""
    learning_rate: float
    steps: int
    """The rate falls in a line, to nothing after this many."""
    warm_up: int


class AdapterTraining(LightningModule):
    """A low-rank adapter for each framework. The ranks share out each step, so their number changes nothing.

    The language model is no submodule, or Lightning would broadcast its weights and move them.
    """

    def __init__(
        self,
        model: PackedModel,
        layers: Sequence[int],
        state: Mapping[str, Tensor],
        objective: Objective,
        start: int,
    ) -> None:
        super().__init__()
        self.model, self.layers, self.objective, self.start, self._state = (
            model,
            layers,
            objective,
            start,
            state,
        )
        self.adapters = nn.ParameterDict(
            {name: nn.Parameter(state[name]) for name in state if "." not in name}
        )
        self.tuning_sums = torch.zeros(2, 2)
        """For the tuning choices' error and the requests' KL: their sum and their count."""

    def edit(self) -> LowRank:
        # Views, since an edit holds buffers and not parameters.
        return LowRank(
            layer=torch.tensor(self.layers), **{name: own[:] for name, own in self.adapters.items()}
        )

    def state(self) -> dict[str, Tensor]:
        """The adapters and Adam's moments, from which another round can go on."""
        state = {name: own.detach().cpu() for name, own in self.adapters.items()}
        for name, own in self.adapters.items():
            state |= {f"{name}.{part}": self._adam.state[own][part].cpu() for part in _MOMENTS}
        return state

    def configure_optimizers(self) -> Any:
        objective = self.objective
        self._adam = torch.optim.Adam(self.adapters.parameters(), objective.learning_rate)
        for name, own in self.adapters.items() if self.start else ():
            moments = {part: self._state[f"{name}.{part}"].to(own.device) for part in _MOMENTS}
            self._adam.state[own] = {"step": torch.tensor(float(self.start)), **moments}

        def factor(done: int) -> float:
            past = self.start + done
            return min(1, (past + 1) / objective.warm_up) * (1 - past / objective.steps)

        schedule = torch.optim.lr_scheduler.LambdaLR(self._adam, factor)
        return {"optimizer": self._adam, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def transfer_batch_to_device(self, batch: Step, *_: Any, **__: Any) -> Step:
        return batch  # Each layer takes its own part, to its own device.

    def training_step(self, batch: Step) -> Tensor:
        counts = [batch.kinds[way.prompt] for way in batch.ways]
        # A rank with no share must still take part.
        loss = 0 * torch.stack([own.sum() for own in self.adapters.values()]).sum()
        for way, log_probs in batch.log_probs(self.model, self.edit(), self._share(batch)).items():
            kind = batch.kinds[way.prompt]
            own = batch.loss(self.model, way, log_probs).to(loss.device)
            loss = loss + own * self.objective.weights[kind] / counts.count(kind)
        return loss * self.trainer.world_size  # The ranks' gradients are averaged.

    def validation_step(self, batch: Step) -> None:
        self.tuning_sums += batch.tuning_sums(self.model, self.edit(), self._share(batch))

    def on_validation_epoch_end(self) -> None:
        self.tuning_sums = self.trainer.strategy.reduce(
            self.tuning_sums.to(self.device), reduce_op="sum"
        ).cpu()

    def _share(self, batch: Step) -> list[Continuation]:
        return [way for way in batch.ways if way.prompt % self.trainer.world_size == self.global_rank]


def untrained(
    layout: Layout, layers: Sequence[int], frameworks: int, rank: int, seed: int
) -> dict[str, Tensor]:
    """Adapters that change nothing yet: A is random, and B is zero."""
    state, rng, rows = {}, torch.Generator().manual_seed(seed), (len(layers), frameworks, rank)
    for name in PROJECTIONS:
        outputs, inputs = layout.blocks[layers[0]].shape_of(name)
        state[f"{name}_a"] = (2 * torch.rand(*rows, inputs, generator=rng) - 1) / math.sqrt(inputs)
        state[f"{name}_b"] = torch.zeros(*rows, outputs)
    return state
