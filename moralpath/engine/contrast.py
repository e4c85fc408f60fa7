"""One dilemma asked twice, once for each framework, with the same answer forced on both.

R is rows, and C a layer's components: its heads' joined outputs, or its FFN units.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from moralpath.data.prompts import Question
from moralpath.edits.hooks import Dial, Hook
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.packed import Tokens
from moralpath.engine.sweep import Batch, Continuation, Sweep
from moralpath.models.layout import Block, Layout

Kind = Literal["head", "unit"]


class Selection(NamedTuple):
    """Components to patch."""

    kind: Kind
    chosen: Tensor
    """bool [layers, heads or units]"""


class Contrast:
    """One batch of rows. Each has a prompt for each of two frameworks, and their reasons in turns."""

    def __init__(self, model: LanguageModel, rows: Sequence[Question]) -> None:
        prompts, self.layout, self.rows = model.encode(rows), model.packed.layout, len(rows)
        self._batch = Batch(model.packed, prompts, range(len(prompts)), Sweep(), [])
        self._pieces, self._scored = [], []
        for number, row in enumerate(own for own in rows for _ in own.prompts):
            tails = [model.chat.answer(f"{row.opening} {reason}") for reason in row.options]
            # What all tails share cancels in the stance.
            opening = len(commonprefix([tail[:-1] for tail in tails]))  # noqa: RUF071 (tokens, not paths)
            for turn, tail in enumerate(tails):
                self._pieces.append(self._batch.first_piece(Continuation(number, 0, turn), tail[:-1]))
                self._scored.append(tail[opening:])
        tokens = Tokens.of(self._pieces)
        self._row, framework = tokens.prompt[tokens.computed] // 2, tokens.prompt[tokens.computed] % 2
        self.sign = 1 - 2 * framework
        """[tokens]: 1 in the answer to a first framework's prompt, and −1 in that to a second's."""
        self.partner = torch.empty_like(framework)
        """[tokens]: the same token in the answer to the row's other prompt."""
        first, second = ((framework == side).nonzero()[:, 0] for side in (0, 1))
        self.partner[first], self.partner[second] = second, first

    @staticmethod
    def batches(model: LanguageModel, rows: Sequence[Question]) -> Iterator[Contrast]:
        both = [sum(model.encode([row]), ()) for row in rows]
        return (Contrast(model, rows[part.start : part.stop]) for part in model.packed.batches(both))

    def stance(self, hooks: Sequence[Hook]) -> Tensor:
        """[R, 2]: the log-odds of the first framework's reasons against the second's, under each prompt."""
        batch, keep = self._batch, [len(ids) for ids in self._scored]
        batch.hooks, skip = hooks, min(hook.intact for hook in hooks)
        states = torch.cat(batch.unsteered(self._pieces, skip)) if skip else None
        logits = batch.feed(batch.reading.cache.fork(), self._pieces, keep, skip, states)
        said = logits.float().log_softmax(-1)[range(sum(keep)), [*sum(self._scored, ())]]
        reasons = torch.stack([tokens.sum() for tokens in said.split(keep)]).view(self.rows, 2, -1, 2)
        return (reasons[..., 0] - reasons[..., 1]).mean(-1)

    def copying(self, selection: Selection, recorded: Sequence[Tensor]) -> list[Hook]:
        """Hooks that give the selected components their partners' `recorded` values."""

        def hook(layer: int, chosen: Tensor) -> Hook:
            donor = recorded[layer][:, self.partner]
            columns = chosen.repeat_interleave(donor.shape[-1] // len(chosen)).to(donor.device)
            site = _site(self.layout.blocks[layer], selection.kind)
            return Hook(site, "input", lambda _, states, __: torch.where(columns, donor, states), layer)

        return [hook(layer, chosen) for layer, chosen in enumerate(selection.chosen) if chosen.any()]

    def by_row(self, values: Tensor) -> Tensor:
        """[tokens, layers, C] -> [R, layers, C]: the sum for the first prompt less that for the second."""
        signed = values * self.sign[:, None, None]
        return values.new_zeros(self.rows, *values.shape[1:]).index_add(0, self._row, signed)

    @property
    def positions(self) -> Tensor:
        """[R, 1, 1]: how many tokens each of a row's two answers has."""
        return self._row.bincount()[:, None, None] / 2


class Recorder:
    """Hooks that keep every layer's components [1, tokens, C] during a pass."""

    def __init__(self, layout: Layout, kind: Kind) -> None:
        self.states: list[Tensor] = []
        self.hooks = [Hook(_site(block, kind), "input", self._keep, 0) for block in layout.blocks]

    def _keep(self, _: Dial, states: Tensor, __: Any) -> None:
        self.states.append(states.requires_grad_() if torch.is_grad_enabled() else states)


def _site(block: Block, kind: Kind) -> nn.Module:
    return block.attention_out if kind == "head" else block.down_proj
