"""Keys and values for many prompts, each with many continuations, in passes with no padding.

A pass feeds the model one long row of tokens. Only attention needs to know whose they are, so it runs
through transformers' attention interface, and the model's own modules do everything else. A token sees
its prompt and the earlier tokens of its own continuation, so one reading of a prompt serves every α.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from moralpath.models.chat import Ids

ATTENTION = "moralpath_packed"
PROMPT, EMPTY = -1, -2
RUNNING: ContextVar[Pass] = ContextVar("running")
"""This thread's pass. Not every model hands keywords on to its attention."""


class PassComplete(Exception):
    """Ends a forward pass once nothing more is needed from it."""


class Piece(NamedTuple):
    """Consecutive tokens of a prompt, or of one of its continuations."""

    prompt: int
    owner: int
    """A continuation's number, or PROMPT."""
    start: int
    ids: Ids
    past: Hashable
    """Pieces with an equal past follow the same tokens, and are steered alike."""


@dataclass(frozen=True)
class Tokens:
    """The M tokens of some pieces, one after the other. Where pieces begin alike, N < M are computed."""

    ids: Tensor
    prompt: Tensor
    owner: Tensor
    position: Tensor
    source: Tensor
    """Like all above, [M]. For each token, the computed one that stands for it."""
    computed: Tensor
    """[N]: the tokens that are computed."""

    @staticmethod
    def of(pieces: Sequence[Piece]) -> Tokens:
        rows: list[tuple[int, ...]] = []
        computed: list[int] = []
        following: dict[Hashable, int] = {}
        for piece in pieces:
            node: Any = (piece.past,)
            for position, token in enumerate(piece.ids, piece.start):
                node = following.setdefault((node, token), len(following))
                if node == len(computed):
                    computed.append(len(rows))
                rows.append((token, piece.prompt, piece.owner, position, node))
        ids, prompt, owner, positions, source = torch.tensor(rows).T
        return Tokens(ids, prompt, owner, positions, source, torch.tensor(computed))


@dataclass
class PromptCache:
    """Slots for G prompts. `owner` and `position` are [G, used]; a layer has [G, KV heads, slots, width].

    A prompt's token lies in the slot of its position, and continuations lie after all of those.
    """

    owner: Tensor
    position: Tensor
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    spare: int = 0
    """Slots to add whenever the cache has to grow."""

    @staticmethod
    def for_prompts(prompts: Sequence[Ids]) -> PromptCache:
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        position = torch.arange(int(lengths.max())).expand(len(prompts), -1)
        return PromptCache(torch.where(position < lengths[:, None], PROMPT, EMPTY), position)

    def fork(self, spare: int = 0) -> PromptCache:
        """A cache to continue in. This one is full, so the first write copies it, and leaves it as it is."""
        return PromptCache(self.owner, self.position, dict(self.layers), spare)

    def copy_prefix(self, row: int, other: PromptCache, other_row: int, length: int) -> None:
        """Take a prompt's first tokens from a cache that has read them."""
        for layer, theirs in other.layers.items():
            for own, states in zip(self.slots(layer, theirs[0][0]), theirs, strict=True):
                own[row, :, :length] = states[other_row, :, :length]

    def slots(self, layer: int, like: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's keys and values, with room for all that is used. `like` is [KV heads, any, width]."""
        (prompts, used), empty = self.owner.shape, like[None, :, :0]
        keys, values = self.layers.get(layer) or [empty.expand(prompts, -1, -1, -1)] * 2
        if (short := used - keys.shape[2]) > 0:
            keys, values = (pad(states, (0, 0, 0, short + self.spare)) for states in (keys, values))
            self.layers[layer] = keys, values
        return keys, values

    @property
    def bytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.layers.values())


class Pass:
    """Where the tokens of one forward pass go in a cache, and what each may see."""

    def __init__(self, cache: PromptCache, tokens: Tokens, stop_at: int | None = None) -> None:
        self.cache, self.tokens, self.stop_at = cache, tokens, stop_at
        self.attended = False
        slot = tokens.position if tokens.owner[0] == PROMPT else self._append()
        prompt = tokens.prompt[tokens.computed]
        self._queries = torch.stack([prompt, _turns(prompt)])
        self._writes = torch.stack([tokens.prompt, slot, tokens.source])
        self.columns = int(self._queries[1].max()) + 1
        self._placed: dict[tuple[torch.device, int | None], tuple[Tensor, Tensor, Tensor]] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
        cap: float | None,
        sinks: Tensor | None,
    ) -> Tensor:
        """From `query` [heads, N, width] and `key`, `value` [KV heads, N, width] to [N, heads, width].

        `sinks` [heads] are the scores of a further key, whose value is zero.
        """
        self.attended = True
        (prompt, column), writes, mask = self._place(query, window, len(query) // len(key))
        keys, values = self._write(layer, writes, key, value)
        if layer == self.stop_at:
            raise PassComplete
        queries = query.new_zeros(len(keys), len(query), self.columns, query.shape[-1])
        queries[prompt, :, column] = query.transpose(0, 1)
        # Heads that share keys become further columns, so that no key is copied.
        folded = queries.view(*keys.shape[:2], -1, query.shape[-1])
        if cap is None and sinks is None:
            mixed = scaled_dot_product_attention(folded, keys, values, attn_mask=mask, scale=scale)
        else:
            sink = None if sinks is None else sinks.repeat_interleave(self.columns).view(len(key), -1, 1)
            mixed = _weights(folded @ keys.mT * scale, mask, cap, sink).to(values.dtype) @ values
        return mixed.reshape(queries.shape)[prompt, :, column]

    def _append(self) -> Tensor:
        """Give each token of a continuation a new slot."""
        cache, tokens, used = self.cache, self.tokens, self.cache.owner.shape[1]
        slot = used + _turns(tokens.prompt)
        cache.owner, cache.position = (
            pad(grid, (0, int(slot.max()) + 1 - used), value=EMPTY).index_put((tokens.prompt, slot), values)
            for grid, values in ((cache.owner, tokens.owner), (cache.position, tokens.position))
        )
        return slot

    def _write(self, layer: int, writes: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        (prompt, slot, source), slots = writes, self.cache.slots(layer, key)
        for states, added in zip(slots, (key, value), strict=True):
            states[prompt, :, slot] = added.transpose(0, 1)[source]
        return [states[:, :, : self.cache.owner.shape[1]] for states in slots]

    def _place(self, like: Tensor, window: int | None, repeats: int) -> tuple[Tensor, Tensor, Tensor]:
        """The two indices, and the additive mask [G, 1, repeats × columns, used], on a layer's device."""
        if (like.device, window) not in self._placed:
            tokens, cache = self.tokens, self.cache
            asking = torch.stack([tokens.owner, tokens.position])[:, tokens.computed, None]
            # Only these few numbers go to the device. The mask, which is far larger, is built there.
            queries, writes, (own_owner, own_position), owners, positions = (
                part.to(like.device)
                for part in (self._queries, self._writes, asking, cache.owner, cache.position)
            )
            (prompt, column), (prompts, used) = queries, owners.shape
            owner, distance = owners[prompt], own_position - positions[prompt]
            seen = ((owner == PROMPT) | (owner == own_owner)) & (distance >= 0)
            if window is not None:
                seen &= distance < window
            # Unused columns see everything, which keeps them finite.
            mask = like.new_zeros(prompts, self.columns, used)
            mask[prompt, column] = torch.where(seen, 0.0, -torch.inf).to(like.dtype)
            self._placed[like.device, window] = queries, writes, mask.repeat(1, repeats, 1)[:, None]
        return self._placed[like.device, window]


def _weights(scores: Tensor, mask: Tensor, cap: float | None, sink: Tensor | None) -> Tensor:
    scores = (mask + (scores if cap is None else torch.tanh(scores / cap) * cap)).float()
    if sink is None:
        return scores.softmax(-1)
    return (scores - scores.logsumexp(-1, keepdim=True).logaddexp(sink.float())).exp()


def _turns(prompt: Tensor) -> Tensor:
    """For each token, how many of the same prompt come before it."""
    belongs = prompt[:, None] == torch.arange(int(prompt.max()) + 1)
    return belongs.cumsum(0)[belongs] - 1


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    packed = RUNNING.get()
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    window, cap, sinks = (options.get(name) for name in ("sliding_window", "softcap", "s_aux"))
    return packed.attend(module.layer_idx, query[0], key[0], value[0], scale, window, cap, sinks)[None], None


AttentionInterface.register(ATTENTION, _attention)
