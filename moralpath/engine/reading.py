"""What is remembered of prompts that have been read, and how new prompts reuse it."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from torch import Tensor

from moralpath.engine.packed import PROMPT, Piece, PromptCache
from moralpath.models.chat import Ids, common_length


@dataclass
class Reading:
    """Holds what the unsteered model computed for one batch of prompts."""

    cache: PromptCache
    # By the pieces that were forced after the prompts: the outputs [tokens, d] of the first layers.
    residuals: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    answers: dict[Hashable, list[Ids]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """Returns the size of its tensors."""
        tensors = chain([self.cache.continuation], *self.cache.layers.values(), *self.residuals.values())
        return sum(tensor.nbytes for tensor in tensors)


def reuse_prefixes(prompts: Sequence[Ids], readings: Iterable[Reading]) -> tuple[PromptCache, list[Piece]]:
    """Returns a cache with as much of each prompt's start as was read before, and the missing pieces."""
    cache = PromptCache.for_prompts(prompts)
    known = {ids: (old.cache, row) for old in readings for row, ids in enumerate(old.cache.prompts)}
    ordered = sorted(known)
    unread = []
    for row, prompt in enumerate(prompts):
        # In sorted order, the prompt with the longest common start is a neighbour.
        index = bisect_left(ordered, prompt)
        neighbours = ordered[max(index - 1, 0) : index + 1]
        length, nearest = max(((common_length([ids, prompt]), ids) for ids in neighbours), default=(0, ()))
        if length:
            old_cache, old_row = known[nearest]
            for layer, old in old_cache.layers.items():
                for states, old_states in zip(cache.layer(layer, old[0][0]), old, strict=True):
                    states[row, :, :length] = old_states[old_row, :, :length]
        if length < len(prompt):
            unread.append(Piece(row, PROMPT, length, prompt[length:], prompt[:length]))
    return cache, unread
