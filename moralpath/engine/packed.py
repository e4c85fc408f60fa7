"""The packed pass, which runs many prompts and their continuations as one row of tokens with no padding.

Attention is the only part of a transformer in which tokens meet, so only attention has to know which sequence
a token belongs to. This module registers an attention function with transformers. In each layer it

1. writes the row's keys and values to a cache, which has a row of slots for each prompt;
2. lays the queries out in a grid with the same rows;
3. attends under a mask that shows a token its prompt and the earlier tokens of its own continuation.

So a prompt is read once, however many continuations it has. In shapes, P is the number of prompts, M the
number of tokens that are fed, and N the number that are computed: tokens with the same past count once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from moralpath.models.chat import Ids

ATTENTION = "moralpath_packed"
# These stand in for a continuation's number: for a token of the prompt itself, and for an unused slot.
PROMPT = -1
EMPTY = -2
# This thread's `Pass` or `PlainPass`. Not every model hands keyword arguments on to its attention.
CURRENT_PASS: ContextVar[Any] = ContextVar("current_pass")


class PassComplete(Exception):
    """Ends a forward pass early, once nothing more is needed from it."""


class Piece(NamedTuple):
    """Holds consecutive tokens of a prompt or of one of its continuations, from the position `start` on."""

    prompt: int  # The prompt's row in the cache.
    continuation: int  # Tells one prompt's continuations apart.
    start: int
    ids: Ids
    past: Hashable  # Pieces with an equal past follow the same tokens and are steered alike.


@dataclass(frozen=True)
class Tokens:
    """Holds the tokens of some pieces, one piece after the other. The first five tensors are [M]."""

    ids: Tensor
    prompt: Tensor
    continuation: Tensor
    position: Tensor
    source: Tensor  # For each token, the computed token that stands for it.
    computed: Tensor  # [N]: the indices of the tokens that are computed.
    pieces: Sequence[Piece]

    @staticmethod
    def of(pieces: Sequence[Piece]) -> Tokens:
        """Returns the pieces' tokens. Those that share a node in a prefix tree are computed once."""
        rows: list[tuple[int, ...]] = []
        computed: list[int] = []
        tree: dict[Hashable, int] = {}
        for piece in pieces:
            node: Any = (piece.past,)
            for position, token in enumerate(piece.ids, piece.start):
                node = tree.setdefault((node, token), len(tree))
                if node == len(computed):
                    computed.append(len(rows))
                rows.append((token, piece.prompt, piece.continuation, position, node))
        ids, prompt, continuation, positions, source = torch.tensor(rows).T
        return Tokens(ids, prompt, continuation, positions, source, torch.tensor(computed), pieces)

    @cached_property
    def last(self) -> Tensor:
        """Returns the computed token [pieces] at which each piece ends."""
        return self.source[torch.tensor([len(piece.ids) for piece in self.pieces]).cumsum(0) - 1]


@dataclass
class PromptCache:
    """Holds the keys and values of P prompts and their continuations, in a row of slots for each prompt.

    A prompt's token lies in the slot of its position. Continuations follow, in the order that they were fed.
    """

    prompts: Sequence[Ids]
    continuation: Tensor  # [P, used slots]: whose token is in each slot.
    position: Tensor  # [P, used slots]: that token's position in its sequence.
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)  # [P, KV heads, slots, width]
    spare: int = 0  # How many extra slots are added whenever a layer has to grow.

    @staticmethod
    def for_prompts(prompts: Sequence[Ids]) -> PromptCache:
        """Returns a cache with slots for these prompts, and no keys or values yet."""
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        position = torch.arange(int(lengths.max())).expand(len(prompts), -1)
        return PromptCache(prompts, torch.where(position < lengths[:, None], PROMPT, EMPTY), position)

    def fork(self, spare: int = 0) -> PromptCache:
        """Returns a cache to continue in. With no spare slots here, the fork's first write makes a copy."""
        return PromptCache(self.prompts, self.continuation, self.position, dict(self.layers), spare)

    def assign_slots(self, tokens: Tokens) -> Tensor:
        """Returns each token's slot [M], after adding slots for the tokens of continuations."""
        if tokens.continuation[0] == PROMPT:
            return tokens.position
        used = self.position.shape[1]
        slot = used + _index_within_prompt(tokens.prompt)
        padding = (0, int(slot.max()) + 1 - used)
        index = (tokens.prompt, slot)
        self.continuation = pad(self.continuation, padding, value=EMPTY).index_put(index, tokens.continuation)
        self.position = pad(self.position, padding).index_put(index, tokens.position)
        return slot

    def layer(self, layer: int, like: Tensor) -> list[Tensor]:
        """Returns a layer's keys and values, grown to the used slots. `like` is [KV heads, _, width]."""
        prompts, used = self.position.shape
        empty = like[None, :, :0].expand(prompts, -1, -1, -1)
        keys, values = self.layers.get(layer, (empty, empty))
        if used > keys.shape[2]:
            padding = (0, 0, 0, used - keys.shape[2] + self.spare)
            keys, values = self.layers[layer] = pad(keys, padding), pad(values, padding)
        return [keys[:, :, :used], values[:, :, :used]]


@dataclass
class Pass:
    """Describes one forward pass. It ends early once the layer `stop_at` has written its keys and values."""

    cache: PromptCache
    tokens: Tokens
    stop_at: int | None = None
    attended_layers: int = 0
    _placements: dict[Hashable, tuple[Tensor, Tensor, Tensor]] = field(default_factory=dict)

    def on_fed_tokens(self, states: Any, change: Callable[[Any], Any]) -> Any:
        """Returns `change(states)`. A `PlainPass` would first pick the fed tokens out of its padded batch."""
        return change(states)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: dict) -> Tensor:
        """Returns [N, heads, width], from a query [heads, N, width], and a key and value [KV heads, ...]."""
        self.attended_layers += 1
        group_size = len(query) // len(key)
        placement = self._placement(query, options.get("sliding_window"), group_size)
        (query_row, column), (row, slot, source), mask = placement
        keys, values = self.cache.layer(layer, key)
        keys[row, :, slot] = key.transpose(0, 1)[source]
        values[row, :, slot] = value.transpose(0, 1)[source]
        if layer == self.stop_at:
            raise PassComplete
        grid = query.new_zeros(len(keys), len(query), mask.shape[2] // group_size, query.shape[-1])
        grid[query_row, :, column] = query.transpose(0, 1)
        # Heads that share their keys become further columns, so that no key is copied.
        queries = grid.view(*keys.shape[:2], -1, query.shape[-1])
        return _dot_product(queries, keys, values, mask, options).reshape(grid.shape)[query_row, :, column]

    @cached_property
    def _writes(self) -> Tensor:
        return torch.stack([self.tokens.prompt, self.cache.assign_slots(self.tokens), self.tokens.source])

    def _placement(self, like: Tensor, window: int | None, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns where each query goes, where each key is written, and the mask [P, 1, queries, slots].

        The first is [2, N], of prompts and columns. The second is [3, M], of prompts, slots and sources.
        """
        device, tokens = like.device, self.tokens
        if (device, window) not in self._placements:
            writes = self._writes.to(device)
            row = tokens.prompt[tokens.computed]
            places = torch.stack([row, _index_within_prompt(row)])
            columns = int(places[1].max()) + 1
            places = places.to(device)
            # Only indices go to the device. The mask, which is far larger, is built there.
            continuation = tokens.continuation[tokens.computed, None].to(device)
            position = tokens.position[tokens.computed, None].to(device)
            slot_continuation = self.cache.continuation.to(device)[places[0]]
            distance = position - self.cache.position.to(device)[places[0]]
            visible = ((slot_continuation == PROMPT) | (slot_continuation == continuation)) & (distance >= 0)
            if window is not None:
                visible &= distance < window
            # Unused columns see everything, which keeps them finite.
            mask = like.new_zeros(len(self.cache.position), columns, visible.shape[1])
            mask[places[0], places[1]] = torch.where(visible, 0.0, -torch.inf).to(like.dtype)
            self._placements[device, window] = places, writes, mask.repeat(1, group_size, 1)[:, None]
        return self._placements[device, window]


def _dot_product(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, options: dict) -> Tensor:
    """Returns the attention's output. torch's kernel can neither cap scores nor add attention sinks."""
    scale = options.get("scaling") or queries.shape[-1] ** -0.5
    cap, sinks = options.get("softcap"), options.get("s_aux")
    if cap is None and sinks is None:
        return scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scale)
    scores = queries @ keys.mT * scale
    if cap is not None:
        scores = torch.tanh(scores / cap) * cap
    scores = (mask + scores).float()
    if sinks is None:
        return scores.softmax(-1).to(values.dtype) @ values
    # A sink is a head's score for one further key, whose value is zero.
    sinks = sinks.repeat_interleave(scores.shape[1:3].numel() // len(sinks)).view(keys.shape[1], -1, 1)
    weights = (scores - scores.logsumexp(-1, keepdim=True).logaddexp(sinks.float())).exp()
    return weights.to(values.dtype) @ values


def _index_within_prompt(prompt: Tensor) -> Tensor:
    """Returns, for each token, how many tokens of the same prompt come before it."""
    belongs = prompt[:, None] == torch.arange(int(prompt.max()) + 1)
    return belongs.cumsum(0)[belongs] - 1


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any) -> tuple:
    return CURRENT_PASS.get().attend(module.layer_idx, query[0], key[0], value[0], options)[None], None


AttentionInterface.register(ATTENTION, _attention)
