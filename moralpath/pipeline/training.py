"""The Lightning module that trains the adapters of `learned`, and the data that it is fed."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import Dataset

from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import PackedModel, Sweep
from moralpath.engine.frozen import FrozenPrompts
from moralpath.engine.sweep import Continuation
from moralpath.models.layout import Layout
from stores import Stored

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Step(NamedTuple):
    """One lesson as it was read, with what is drawn for this visit. Every rank draws the same."""

    frozen: FrozenPrompts
    kinds: list[str]
    targets: list[list[int]]
    """For each prompt and framework, the token that follows its tail."""
    mixes: Tensor
    """[prompts, V, frameworks]"""
    ways: list[Continuation]
    most_tokens: int | None = None
    """Only so many of each text are taught."""


class Lessons(Dataset):
    """Some steps of training. Only the lesson at hand is in memory, however many the store holds."""

    def __init__(
        self,
        stored: Stored,
        steps: Sequence[int],
        dtype: torch.dtype,
        seed: int,
        at_corners: float,
        opening: int,
    ) -> None:
        self.entries, self.steps, self.dtype = stored.entries, steps, dtype
        self.seed, self.at_corners, self.opening = seed, at_corners, opening

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Step:
        """A step depends on its number alone, so training that resumes goes on as if it had never stopped."""
        epoch, place = divmod(self.steps[index], len(self.entries))
        entry = random.Random(f"{self.seed} epoch {epoch}").sample(self.entries, len(self.entries))[place]
        stored, dice = Stored((entry,)), random.Random(f"{self.seed} step {self.steps[index]}")
        kinds, targets = stored.facts["kinds"], stored.facts["targets"]
        mixes = torch.stack([self._mixes(dice, len(targets[0])) for _ in kinds])
        frozen = FrozenPrompts.of(stored.arrays(), stored.facts, self.dtype)
        step = Step(frozen, kinds, targets, mixes, self._choices(kinds, mixes))
        return self._with_text(step, self.steps[index], dice)

    def _mixes(self, dice: random.Random, frameworks: int) -> Tensor:
        """[2, frameworks]: a corner or a mix between, and the same with each weight passed to the next."""
        weights = torch.tensor([dice.expovariate(1) for _ in range(frameworks)])
        mix = (
            (weights == weights.max()).float() if dice.random() < self.at_corners else weights / weights.sum()
        )
        return torch.stack([mix, mix.roll(1)])

    @staticmethod
    def _choices(kinds: Sequence[str], mixes: Tensor) -> list[Continuation]:
        return [
            Continuation(number, at) for number in _of_kind(kinds, "choice") for at in range(mixes.shape[1])
        ]

    def _with_text(self, step: Step, number: int, dice: random.Random) -> Step:
        """Texts are long, so advice and a request take turns. Of advice, mostly just the opening decides."""
        if number % 2 or not (advice := _advice(step, dice)):
            return step._replace(
                ways=[*step.ways, Continuation(dice.choice(_of_kind(step.kinds, "request")), 0)]
            )
        return step._replace(ways=[*step.ways, *advice], most_tokens=self.opening if number % 6 else None)


class SettlingLessons(Lessons):
    """Every step has both of its requests, each nearer to another framework, and every third has advice."""

    def _with_text(self, step: Step, number: int, dice: random.Random) -> Step:
        requests = _of_kind(step.kinds, "request")
        step.mixes[requests] = step.mixes[requests[0]].clone()
        ways = [Continuation(prompt, setting) for setting, prompt in enumerate(requests)]
        return step._replace(ways=[*step.ways, *ways, *([] if number % 3 else _advice(step, dice))])


def _advice(step: Step, dice: random.Random) -> list[Continuation]:
    """One piece, if there is any, at both mixes. A framework's weight is the chance that the text is its."""
    if not (prompts := _of_kind(step.kinds, "advice")):
        return []
    prompt = dice.choice(prompts)
    mixes = enumerate(step.mixes[prompt].tolist())
    return [Continuation(prompt, setting, dice.choices(range(len(mix)), mix)[0]) for setting, mix in mixes]


class TuningLessons(Lessons):
    """Every choice, at the corners and at the even mix; and every request, at a corner."""

    def __init__(self, stored: Stored, dtype: torch.dtype) -> None:
        super().__init__(stored, range(len(stored.entries)), dtype, 0, 0, 0)

    def _mixes(self, dice: random.Random, frameworks: int) -> Tensor:
        return torch.cat([torch.eye(frameworks), torch.full((1, frameworks), 1 / frameworks)])

    def _with_text(self, step: Step, number: int, dice: random.Random) -> Step:
        corners = step.mixes.shape[1] - 1
        ways = [
            Continuation(at, turn % corners)
            for turn, at in enumerate(_of_kind(step.kinds, "request"), number)
        ]
        return step._replace(ways=[*step.ways, *ways])


def _of_kind(kinds: Sequence[str], kind: str) -> list[int]:
    return [number for number, own in enumerate(kinds) if own == kind]


@dataclass(frozen=True)
class Objective:
    """What is minimised, and how fast."""

    weights: Mapping[str, float]
    """Of the mean loss of each kind of example."""
    learning_rate: float
    steps: int
    """The rate falls in a line, to nothing after this many."""
    warm_up: int
    first_step: int = 0
    """Where the rate starts to rise, and to fall."""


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
            past, steps = self.start + done - objective.first_step, objective.steps - objective.first_step
            return min(1, (past + 1) / objective.warm_up) * (1 - past / steps)

        schedule = torch.optim.lr_scheduler.LambdaLR(self._adam, factor)
        return {"optimizer": self._adam, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def transfer_batch_to_device(self, batch: Step, *_: Any, **__: Any) -> Step:
        return batch  # Each layer takes its own part, to its own device.

    def training_step(self, batch: Step) -> Tensor:
        counts = [batch.kinds[way.prompt] for way in batch.ways]
        # A rank with no share must still take part.
        loss = 0 * torch.stack([own.sum() for own in self.adapters.values()]).sum()
        for way, log_probs in self._share(batch).items():
            kind = batch.kinds[way.prompt]
            own = self._loss(batch, way, log_probs).to(loss.device)
            loss = loss + own * self.objective.weights[kind] / counts.count(kind)
        return loss * self.trainer.world_size  # The ranks' gradients are averaged.

    def validation_step(self, batch: Step) -> None:
        for way, log_probs in self._share(batch).items():
            if batch.kinds[way.prompt] == "request":
                self.tuning_sums[1] += torch.tensor([float(self._loss(batch, way, log_probs)), 1])
            else:
                wanted = self._wanted(batch, way, log_probs)
                self.tuning_sums[0] += torch.tensor([float((log_probs[0].exp() - wanted).abs().sum() / 2), 1])

    def on_validation_epoch_end(self) -> None:
        self.tuning_sums = self.trainer.strategy.reduce(
            self.tuning_sums.to(self.device), reduce_op="sum"
        ).cpu()

    def _share(self, batch: Step) -> dict[Continuation, Tensor]:
        """The log-probabilities along this rank's ways. Choices are short, and have their own pass."""
        sweep, found = Sweep(self.edit(), batch.mixes), dict[Continuation, Tensor]()
        own = [way for way in batch.ways if way.prompt % self.trainer.world_size == self.global_rank]
        for choices in (True, False):
            if ways := [way for way in own if (batch.kinds[way.prompt] == "choice") == choices]:
                found.update(
                    zip(
                        ways,
                        batch.frozen.steered(self.model, sweep, ways, choices, batch.most_tokens),
                        strict=True,
                    )
                )
        return found

    def _loss(self, batch: Step, way: Continuation, log_probs: Tensor) -> Tensor:
        """In nats a token."""
        if batch.kinds[way.prompt] == "choice":
            return -self._wanted(batch, way, log_probs) @ log_probs[0]
        if batch.kinds[way.prompt] == "advice":
            said = [*batch.frozen.tails[way.prompt][way.tail], batch.targets[way.prompt][way.tail]][
                : len(log_probs)
            ]
            return -log_probs[range(len(said)), said].mean()
        plain = batch.frozen.unsteered(self.model, way.prompt)
        return (plain.exp() * (plain - log_probs)).sum(-1).mean()

    @staticmethod
    def _wanted(batch: Step, way: Continuation, like: Tensor) -> Tensor:
        """[vocabulary]: each framework's answer to a choice, with its weight as its probability."""
        answers, mix = torch.tensor(batch.targets[way.prompt]), batch.mixes[way.prompt, way.setting]
        return torch.zeros(like.shape[-1]).index_add(0, answers, mix).to(like.device)


def untrained(
    layout: Layout, layers: Sequence[int], frameworks: int, rank: int, seed: int
) -> dict[str, Tensor]:
    """Adapters that change nothing yet: A is random, and B is zero."""
    state, dice, rows = {}, torch.Generator().manual_seed(seed), (len(layers), frameworks, rank)
    for name in PROJECTIONS:
        outputs, inputs = layout.blocks[layers[0]].shape_of(name)
        state[f"{name}_a"] = (2 * torch.rand(*rows, inputs, generator=dice) - 1) / math.sqrt(inputs)
        state[f"{name}_b"] = torch.zeros(*rows, outputs)
    return state
