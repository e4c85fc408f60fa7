"""The prompts that were read already, kept within a budget of memory."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

from torch import Tensor

from moralpath.engine.packed import PROMPT, Piece, PromptCache
from moralpath.models.chat import Ids


@dataclass
class Reading:
    """One batch of prompts, as the unsteered model reads it."""

    cache: PromptCache
    residuals: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    """By the continuations that were forced: the outputs [tokens, d] of the first layers."""
    answers: dict[Hashable, list[Ids]] = field(default_factory=dict)

    @property
    def bytes(self) -> int:
        return self.cache.bytes + sum(states.nbytes for own in self.residuals.values() for states in own)


class Readings(OrderedDict[tuple[Ids, ...], Reading]):
    """By their prompts, the least recently used first."""

    def begin(self, prompts: Sequence[Ids]) -> tuple[PromptCache, list[Piece]]:
        """A cache that holds as much of each prompt's start as was read before, and the pieces it lacks."""
        cache, pieces = PromptCache.for_prompts(prompts), []
        known = {
            ids: (reading.cache, row) for batch, reading in self.items() for row, ids in enumerate(batch)
        }
        ordered = sorted(known)
        for row, prompt in enumerate(prompts):
            # In sorted order, the longest common start is that with a neighbour.
            place = bisect_left(ordered, prompt)
            near = [(len(commonprefix([ids, prompt])), ids) for ids in ordered[max(place - 1, 0) : place + 1]]  # noqa: RUF071 (tokens, not paths)
            length, nearest = max(near, default=(0, ()))
            if length:
                cache.copy_prefix(row, *known[nearest], length)
            if length < len(prompt):
                pieces.append(Piece(row, PROMPT, length, prompt[length:], prompt[:length]))
        return cache, pieces

    def trim(self, most_bytes: int) -> None:
        """The latest always stays."""
        while len(self) > 1 and sum(reading.bytes for reading in self.values()) > most_bytes:
            self.popitem(last=False)
