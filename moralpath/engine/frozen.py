"""All that training never changes, computed once: the prompts' keys and values, and the first layers' output.

An adapter acts only on the answer, and only from some layer on. So a step runs a few tokens through the later
layers, however long its prompts are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from moralpath.engine.packed import PROMPT, Pass, Piece, PromptCache, Tokens
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.reading import Reading
from moralpath.engine.sweep import Batch, Continuation, Sweep, batches
from moralpath.models.chat import Ids
from stores import Array, Contents


@dataclass(frozen=True)
class FrozenPrompts:
    """Prompts, each with forced tails, as the unsteered model reads them below `first_layer`."""

    first_layer: int
    prompts: list[Ids]
    tails: list[list[Ids]]
    memory: Tensor
    """[distinct prompt tokens, later layers, 2, KV heads, width]: their keys and values."""
    entering: Tensor
    """[answer tokens, d]: what reaches `first_layer`, from each prompt's last token to each tail's end."""
    leaving: Tensor
    """The same for the last layer's output, in the tails that were read to the end."""
    whole: list[bool]
    """Whether each prompt's tails were."""

    @staticmethod
    @torch.inference_mode()
    def read(
        model: PackedModel, prompts: list[Ids], tails: list[list[Ids]], whole: list[bool], first_layer: int
    ) -> FrozenPrompts:
        tokens, layers = _prompt_tokens(prompts), len(model.layout.blocks)
        prompt, position = tokens.prompt[tokens.computed], tokens.position[tokens.computed]
        memory, entering, leaving = [], [], []
        for batch in batches(model, prompts, Sweep()):
            own = (prompt >= batch.numbers.start) & (prompt < batch.numbers.stop)
            memory.append(
                _gathered(batch.reading.cache, prompt[own] - batch.numbers.start, position[own], first_layer)
            )
            ways = [
                Continuation(number, 0, tail)
                for number in batch.numbers
                for tail in range(len(tails[number]))
            ]
            pieces = {way: batch.first_piece(way, tails[way.prompt][way.tail]) for way in ways}
            entering += batch.unsteered(list(pieces.values()), first_layer)
            if to_the_end := [piece for way, piece in pieces.items() if whole[way.prompt]]:
                leaving += batch.unsteered(to_the_end, layers)
        nothing = entering[0][:0]
        joined = [
            torch.cat([states.cpu() for states in part]) for part in (memory, entering, [nothing, *leaving])
        ]
        return FrozenPrompts(first_layer, prompts, tails, joined[0], joined[1], joined[2], whole)

    def contents(self, **facts: Any) -> Contents:
        """As an entry. zarr has no bfloat16, so 16-bit numbers are stored as their bits."""
        dims = {
            "memory": "token layer part head feature",
            "entering": "token width",
            "leaving": "token width",
        }
        as_stored = torch.float32 if self.memory.dtype == torch.float32 else torch.int16
        arrays = {name: Array(getattr(self, name).view(as_stored), own) for name, own in dims.items()}
        return Contents(
            arrays, {name: value for name, value in vars(self).items() if name not in dims} | facts
        )

    @staticmethod
    def of(arrays: Mapping[str, Any], facts: Mapping[str, Any], dtype: torch.dtype) -> FrozenPrompts:
        """From what `contents` wrote."""
        return FrozenPrompts(
            first_layer=facts["first_layer"],
            prompts=[tuple(ids) for ids in facts["prompts"]],
            tails=[[tuple(ids) for ids in own] for own in facts["tails"]],
            whole=facts["whole"],
            **{name: torch.from_numpy(values).view(dtype) for name, values in arrays.items()},
        )

    def steered(
        self,
        model: PackedModel,
        sweep: Sweep,
        ways: Sequence[Continuation],
        last_only: bool,
        most_tokens: int | None = None,
    ) -> list[Tensor]:
        """For each way, the log-probabilities [tokens, vocabulary], with their gradients.

        Row i predicts the tail's token i, and the last row what follows. The mixes are [prompts, V, N].
        Unless it is `last_only`, a tail is cut to `most_tokens`.
        """
        assert sweep.edit
        used = sorted({way.prompt for way in ways})
        own = Sweep(sweep.edit, sweep.mixes[used])
        hooks, reading = list(sweep.edit.hooks(model.layout, own.mixes)), Reading(self._cache(model, used))
        batch = Batch(model, [self.prompts[number] for number in used], range(len(used)), own, hooks, reading)
        tails = [self.tails[way.prompt][way.tail][: None if last_only else most_tokens] for way in ways]
        pieces = [
            batch.first_piece(way._replace(prompt=used.index(way.prompt)), tail)
            for way, tail in zip(ways, tails, strict=True)
        ]
        keep, entering = (
            [1 if last_only else len(piece.ids) for piece in pieces],
            self._by_tail(self.entering, False),
        )
        states = torch.cat(
            [entering[way.prompt, way.tail][: len(tail) + 1] for way, tail in zip(ways, tails, strict=True)]
        ).to(model.layout.blocks[self.first_layer].device)
        logits = batch.feed(reading.cache, pieces, keep, self.first_layer, states)
        return list(logits.float().log_softmax(-1).split(keep))

    @torch.no_grad()
    def unsteered(self, model: PackedModel, prompt: int) -> Tensor:
        """The log-probabilities [tokens, vocabulary] along the first tail of a prompt that was read whole."""
        states = self._by_tail(self.leaving, True)[prompt, 0].to(model.layout.blocks[-1].device)
        ids = (self.prompts[prompt][-1], *self.tails[prompt][0])
        packed = Pass(PromptCache.for_prompts([ids]), Tokens.of([Piece(0, PROMPT, 0, ids, None)]))
        return (
            model.forward(packed, torch.arange(len(ids)), len(model.layout.blocks), states)
            .float()
            .log_softmax(-1)
        )

    def _by_tail(self, states: Tensor, whole_only: bool) -> dict[tuple[int, int], Tensor]:
        lengths = {
            (number, turn): len(tail) + 1
            for number, own in enumerate(self.tails)
            for turn, tail in enumerate(own)
            if self.whole[number] or not whole_only
        }
        return dict(zip(lengths, states.split(list(lengths.values())), strict=True))

    def _cache(self, model: PackedModel, used: Sequence[int]) -> PromptCache:
        tokens = _prompt_tokens(self.prompts)
        source = torch.nn.utils.rnn.pad_sequence(
            [tokens.source[tokens.prompt == number] for number in used], True
        )
        cache = PromptCache.for_prompts([self.prompts[number][:-1] for number in used])
        for layer, states in enumerate(self.memory.unbind(1), self.first_layer):
            keys, values = states[source].permute(2, 0, 3, 1, 4).to(model.layout.blocks[layer].device)
            cache.layers[layer] = keys, values
        return cache


def _prompt_tokens(prompts: Sequence[Ids]) -> Tokens:
    """Up to the last token, which is steered. What prompts share at their start is kept once."""
    return Tokens.of([Piece(number, PROMPT, 0, ids[:-1], None) for number, ids in enumerate(prompts)])


def _gathered(cache: PromptCache, prompt: Tensor, position: Tensor, first_layer: int) -> Tensor:
    later = (cache.layers[layer] for layer in sorted(cache.layers)[first_layer:])
    return torch.stack(
        [torch.stack([states[prompt, :, position] for states in own], 1).cpu() for own in later], 1
    )
