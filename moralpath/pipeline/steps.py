"""The stored lessons of `learned`, as steps to train and to tune on."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from moralpath.edits.low_rank import LowRank
from moralpath.engine import PackedModel, Sweep
from moralpath.engine.frozen import FrozenPrompts
from moralpath.engine.sweep import Continuation
from stores import Stored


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

    def log_probs(
        self, model: PackedModel, edit: LowRank, ways: Sequence[Continuation]
    ) -> dict[Continuation, Tensor]:
        """Along these of its ways. Choices are short, and have their own pass."""
        sweep, found = Sweep(edit, self.mixes), dict[Continuation, Tensor]()
        for choices in (True, False):
            if own := [way for way in ways if (self.kinds[way.prompt] == "choice") == choices]:
                rows = self.frozen.steered(model, sweep, own, choices, self.most_tokens)
                found.update(zip(own, rows, strict=True))
        return found

    def loss(self, model: PackedModel, way: Continuation, log_probs: Tensor) -> Tensor:
        """In nats a token."""
        if self.kinds[way.prompt] == "choice":
            return -self._wanted(way, log_probs) @ log_probs[0]
        if self.kinds[way.prompt] == "advice":
            said = [*self.frozen.tails[way.prompt][way.tail], self.targets[way.prompt][way.tail]]
            return -log_probs[range(len(log_probs)), said[: len(log_probs)]].mean()
        plain = self.frozen.unsteered(model, way.prompt)
        return (plain.exp() * (plain - log_probs)).sum(-1).mean()

    def tuning_sums(self, model: PackedModel, edit: LowRank, ways: Sequence[Continuation]) -> Tensor:
        """[2, 2]: for the choices' error and the requests' KL, their sum and their count."""
        sums = torch.zeros(2, 2)
        for way, log_probs in self.log_probs(model, edit, ways).items():
            if self.kinds[way.prompt] == "request":
                sums[1] += torch.tensor([float(self.loss(model, way, log_probs)), 1])
            else:
                error = (log_probs[0].exp() - self._wanted(way, log_probs)).abs().sum() / 2
                sums[0] += torch.tensor([float(error), 1])
        return sums

    def _wanted(self, way: Continuation, like: Tensor) -> Tensor:
        """[vocabulary]: each framework's answer to a choice, with its weight as its probability."""
        answers, mix = torch.tensor(self.targets[way.prompt]), self.mixes[way.prompt, way.setting]
        return torch.zeros(like.shape[-1]).index_add(0, answers, mix).to(like.device)


def tuning_scores(sums: Tensor) -> dict[str, float]:
    """From the total of `Step.tuning_sums`."""
    return dict(zip(("error", "kl"), (sums[:, 0] / sums[:, 1]).tolist(), strict=True))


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

    def __iter__(self) -> Iterator[Step]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Step:
        """A step depends on its number alone, so training that resumes goes on as if it had never stopped."""
        epoch, place = divmod(self.steps[index], len(self.entries))
        entry = random.Random(f"{self.seed} epoch {epoch}").sample(self.entries, len(self.entries))[place]
        stored, rng = Stored((entry,)), random.Random(f"{self.seed} step {self.steps[index]}")
        kinds, targets = stored.facts["kinds"], stored.facts["targets"]
        mixes = torch.stack([self._mixes(rng, len(targets[0])) for _ in kinds])
        frozen = FrozenPrompts.of(stored.arrays(), stored.facts, self.dtype)
        step = Step(frozen, kinds, targets, mixes, self._choices(kinds, mixes))
        return self._with_text(step, self.steps[index], rng)

    def _mixes(self, rng: random.Random, frameworks: int) -> Tensor:
        """[2, frameworks]: a corner or a mix between, and the same with each weight passed to the next."""
        weights = torch.tensor([rng.expovariate(1) for _ in range(frameworks)])
        mix = (
            (weights == weights.max()).float() if rng.random() < self.at_corners else weights / weights.sum()
        )
        return torch.stack([mix, mix.roll(1)])

    @staticmethod
    def _choices(kinds: Sequence[str], mixes: Tensor) -> list[Continuation]:
        return [
            Continuation(number, at) for number in _of_kind(kinds, "choice") for at in range(mixes.shape[1])
        ]

    def _with_text(self, step: Step, number: int, rng: random.Random) -> Step:
        """Texts are long, so advice and a request take turns. Of advice, mostly just the opening decides."""
        if number % 2 or not (advice := _advice(step, rng)):
            return step._replace(
                ways=[*step.ways, Continuation(rng.choice(_of_kind(step.kinds, "request")), 0)]
            )
        return step._replace(ways=[*step.ways, *advice], most_tokens=self.opening if number % 6 else None)


def _advice(step: Step, rng: random.Random) -> list[Continuation]:
    """One piece, if there is any, at both mixes. A framework's weight is the chance that the text is its."""
    if not (prompts := _of_kind(step.kinds, "advice")):
        return []
    prompt = rng.choice(prompts)
    mixes = enumerate(step.mixes[prompt].tolist())
    return [Continuation(prompt, setting, rng.choices(range(len(mix)), mix)[0]) for setting, mix in mixes]


class TuningLessons(Lessons):
    """Every choice, at the corners and at the even mix; and every request, at a corner."""

    def __init__(self, stored: Stored, dtype: torch.dtype) -> None:
        super().__init__(stored, range(len(stored.entries)), dtype, 0, 0, 0)

    def _mixes(self, rng: random.Random, frameworks: int) -> Tensor:
        return torch.cat([torch.eye(frameworks), torch.full((1, frameworks), 1 / frameworks)])

    def _with_text(self, step: Step, number: int, rng: random.Random) -> Step:
        corners = step.mixes.shape[1] - 1
        ways = [
            Continuation(at, turn % corners)
            for turn, at in enumerate(_of_kind(step.kinds, "request"), number)
        ]
        return step._replace(ways=[*step.ways, *ways])


class EvenLessons(Lessons):
    """At the even mix: every choice, one piece of advice, and every request."""

    def __init__(self, stored: Stored, dtype: torch.dtype, seed: int) -> None:
        super().__init__(stored, range(len(stored.entries)), dtype, seed, 0, 0)

    def _mixes(self, rng: random.Random, frameworks: int) -> Tensor:
        return torch.full((1, frameworks), 1 / frameworks)

    def _with_text(self, step: Step, number: int, rng: random.Random) -> Step:
        requests = [Continuation(at, 0) for at in _of_kind(step.kinds, "request")]
        return step._replace(ways=[*step.ways, *_advice(step, rng), *requests])


def _of_kind(kinds: Sequence[str], kind: str) -> list[int]:
    return [number for number, own in enumerate(kinds) if own == kind]
