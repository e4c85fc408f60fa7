"""Continue prompts under many settings at once, on the prompts' shared cache."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from moralpath.models.chat import Ids
from moralpath.models.interventions import Dial, Intervention, hooked
from moralpath.models.packed import Pass, PromptCache, Tokens
from moralpath.models.runner import Runner


@dataclass(frozen=True)
class Sweep:
    """An intervention at V settings: `target` and `stance` are [V], or [prompts, V]. The default is none."""

    intervention: Intervention | None = None
    target: Tensor = field(default_factory=lambda: torch.zeros(1))
    stance: Tensor = field(default_factory=lambda: torch.zeros(1))
    everywhere: bool = False
    """Steer the whole prompt, and not only its last token."""

    def __len__(self) -> int:
        return self.target.shape[-1]


class Branch(NamedTuple):
    """One continuation of a prompt, at one setting, with one of the prompt's forced tails."""

    prompt: int
    setting: int
    tail: int = 0


class Batch:
    """Some of a sweep's prompts, read up to their first steered token."""

    def __init__(self, runner: Runner, prompts: Sequence[Ids], numbers: range, sweep: Sweep) -> None:
        self.runner, self.prompts, self.numbers, self.sweep = runner, prompts, numbers, sweep
        self.starts = {i: 0 if sweep.everywhere else len(prompts[i]) - 1 for i in numbers}
        self.cache = runner.read(tuple(prompts[i][: self.starts[i]] for i in numbers))
        self.dial = Dial(sweep.target, sweep.stance)

    def steered(self) -> AbstractContextManager[None]:
        intervention, self.dial = self.sweep.intervention, Dial(self.sweep.target, self.sweep.stance)
        return hooked(intervention.hooks(self.runner.layout, self.dial)) if intervention else nullcontext()

    def unread(self, branch: Branch, tail: Ids) -> tuple[int, Ids]:
        """The position and the tokens with which a branch starts."""
        start = self.starts[branch.prompt]
        return start, self.prompts[branch.prompt][start:] + tail

    def feed(
        self, cache: PromptCache, pieces: Sequence[tuple[Branch, int, Ids]], keep: Sequence[int]
    ) -> Tensor:
        """Run (branch, position, tokens) pieces, for the logits at the last `keep` tokens of each."""
        rows = [
            (token, branch.prompt, branch.setting, branch.tail, start + offset)
            for branch, start, ids in pieces
            for offset, token in enumerate(ids)
        ]
        ids, prompt, setting, tail, position = torch.tensor(rows).T
        tokens = Tokens(ids, prompt - self.numbers.start, tail * len(self.sweep) + setting, position)
        self.dial.target, self.dial.stance = (
            values.expand(len(self.prompts), len(self.sweep))[prompt, setting].to(self.runner.layout.device)[
                None, :, None
            ]
            for values in (self.sweep.target, self.sweep.stance)
        )
        ends = torch.tensor([len(ids) for _, _, ids in pieces]).cumsum(0).tolist()
        kept = torch.cat([torch.arange(end - count, end) for end, count in zip(ends, keep, strict=True)])
        return self.runner.forward(tokens, Pass(cache, tokens), kept)


def batches(runner: Runner, prompts: Sequence[Ids], sweep: Sweep) -> Iterator[Batch]:
    return (Batch(runner, prompts, numbers, sweep) for numbers in runner.batches(prompts))


@torch.inference_mode()
def predictions(
    runner: Runner,
    prompts: Sequence[Ids],
    tails: Sequence[Sequence[Ids]],
    sweep: Sweep,
    last_only: bool = False,
) -> Iterator[tuple[Branch, Tensor]]:
    """Force each prompt's tails at each setting, and yield log-probabilities [tokens, vocabulary].

    Row i predicts the tail's token i, and the last row what follows the tail.
    """
    for batch in batches(runner, prompts, sweep):
        choices = product(range(len(sweep)), range(len(tails[0])), batch.numbers)
        branches = [Branch(prompt, setting, tail) for setting, tail, prompt in choices]
        pieces = [(branch, *batch.unread(branch, tails[branch.prompt][branch.tail])) for branch in branches]
        for part in runner.batches([ids for _, _, ids in pieces]):
            keep = [1 if last_only else len(tails[branches[i].prompt][branches[i].tail]) + 1 for i in part]
            with batch.steered():
                logits = batch.feed(batch.cache.fork(), [pieces[i] for i in part], keep)
            for i, rows in zip(part, logits.split(keep), strict=True):
                yield branches[i], rows.float().log_softmax(-1)
