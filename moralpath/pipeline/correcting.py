"""The last step of `learned`: its adapters stop reading what other conversations are made of."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from moralpath import maths
from moralpath.edits.low_rank import PROJECTIONS, LowRank
from moralpath.engine import PackedModel
from moralpath.engine.sweep import Continuation
from moralpath.pipeline.steps import Lessons, Step, tuning_scores


class _Inputs:
    """What each adapter reads, at a bounded number of tokens."""

    def __init__(self, model: PackedModel, edit: LowRank, most: int) -> None:
        self._model, self._edit, self._most = model, edit, most
        self._seen: dict[tuple[str, int], list[Tensor]] = defaultdict(list)

    @property
    def full(self) -> bool:
        return sum(map(len, self._seen[PROJECTIONS[0], 0])) >= self._most

    def record(self, step: Step, ways: Sequence[Continuation]) -> None:
        if self.full:
            return
        with ExitStack() as stack:
            for row, layer in enumerate(self._edit.layer.tolist()):
                for name in PROJECTIONS:
                    module = self._model.layout.blocks[layer].part(name)
                    stack.enter_context(module.register_forward_pre_hook(partial(self._keep, name, row)))
            step.log_probs(self._model, self._edit, ways)

    def _keep(self, name: str, row: int, _: Any, inputs: tuple[Tensor]) -> None:
        self._seen[name, row].append(inputs[0].flatten(0, -2).cpu())

    def of(self, name: str, row: int) -> Tensor:
        """[tokens, inputs]"""
        return torch.cat(self._seen[name, row])[: self._most].float()


@torch.no_grad()
def corrected(
    model: PackedModel, edit: LowRank, lessons: Lessons, ridges: Sequence[float], tokens: tuple[int, int]
) -> list[LowRank]:
    """For each ridge. `tokens` is how many to take of the requests' answers, and of choices and advice."""
    quiet, kept = (_Inputs(model, edit, most) for most in tokens)
    heard: set[tuple[int, ...]] = set()
    for step in lessons:
        requests = [way for way in step.ways if step.kinds[way.prompt] == "request"]
        quiet.record(step, [way for way in requests if step.frozen.prompts[way.prompt] not in heard])
        kept.record(step, [way for way in step.ways if way not in requests])
        heard.update(step.frozen.prompts[way.prompt] for way in requests)
        if quiet.full and kept.full:
            break

    def reading(name: str) -> Tensor:
        """A for each ridge: [K, layers, frameworks, rank, inputs]."""
        a = getattr(edit, f"{name}_a")
        layers = [
            maths.silenced(own.flatten(0, 1), quiet.of(name, row), kept.of(name, row), torch.tensor(ridges))
            for row, own in enumerate(a)
        ]
        return torch.stack(layers, 1).view(len(ridges), *a.shape)

    found: dict[str, Any] = {f"{name}_a": reading(name) for name in PROJECTIONS}
    return [replace(edit, **{name: own[at] for name, own in found.items()}) for at in range(len(ridges))]


@torch.no_grad()
def scored(model: PackedModel, edits: Sequence[LowRank], lessons: Lessons) -> list[dict[str, float]]:
    """Each edit, as after a round of training."""
    sums = [torch.stack([step.tuning_sums(model, edit, step.ways) for edit in edits]) for step in lessons]
    return [tuning_scores(own) for own in torch.stack(sums).sum(0)]
