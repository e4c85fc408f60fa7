"""Keys and values for many prompts, each with many continuations, in passes with no padding.

A pass feeds the model one long row of tokens. Only attention needs to know whose they are, so it runs
through transformers' attention interface, and the model's own modules do everything else. A token sees
its prompt and the earlier tokens of its own continuation, so one reading of a prompt serves every α.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "moralpath_packed"
PROMPT, EMPTY = -1, -2


class PassComplete(Exception):
    """Ends a forward pass once nothing more is needed from it."""


@dataclass(frozen=True)
class Tokens:
    """The tokens of one pass, each [N]. `owner` is a continuation's number, or PROMPT."""

    ids: Tensor
    prompt: Tensor
    owner: Tensor
    position: Tensor


@dataclass
class PromptCache:
    """Slots for G prompts. `owner` and `position` are [G, used]; a layer has [G, KV heads, slots, width]."""

    owner: Tensor
    position: Tensor
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    spare: int = 0
    """Slots to add whenever the cache has to grow."""

    def fork(self, spare: int = 0) -> PromptCache:
        """A cache to continue in. This one is full, so the first write copies it, and leaves it as it is."""
        return PromptCache(self.owner, self.position, dict(self.layers), spare)

    @property
    def bytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.layers.values())


class Pass:
    """Where the tokens of one forward pass go in a cache, and what each may see.

    The first `shared` tokens are a prefix of every prompt: they are computed once, for prompt 0.
    """

    def __init__(
        self, cache: PromptCache, tokens: Tokens, shared: int = 0, stop_at: int | None = None
    ) -> None:
        self.cache, self.shared, self.stop_at = cache, shared, stop_at
        prompts, used = cache.owner.shape
        belongs = tokens.prompt[:, None] == torch.arange(prompts)
        column = belongs.cumsum(0)[belongs] - 1
        slot = used + column + shared * (tokens.prompt > 0)
        self.columns, self.used = int(column.max()) + 1, int(slot.max()) + 1
        cache.owner, cache.position = (
            pad(grid, (0, self.used - used), value=EMPTY).index_put((tokens.prompt, slot), values)
            for grid, values in ((cache.owner, tokens.owner), (cache.position, tokens.position))
        )
        cache.owner[:, :shared], cache.position[:, :shared] = PROMPT, torch.arange(shared)
        self._tokens, self._index = tokens, torch.stack([tokens.prompt, column, slot])
        self._placed: dict[tuple[torch.device, int | None], tuple[Tensor, Tensor]] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
        cap: float | None,
    ) -> Tensor:
        """From `query` [heads, N, width] and `key`, `value` [KV heads, N, width] to [N, heads, width]."""
        (prompt, column, slot), mask = self._place(query, window, len(query) // len(key))
        keys, values = self._write(layer, prompt, slot, key, value)
        if layer == self.stop_at:
            raise PassComplete
        queries = query.new_zeros(len(keys), len(query), self.columns, query.shape[-1])
        queries[prompt, :, column] = query.transpose(0, 1)
        # Heads that share keys become further columns, so that no key is copied.
        folded = queries.view(*keys.shape[:2], -1, query.shape[-1])
        if cap is None:
            mixed = scaled_dot_product_attention(folded, keys, values, attn_mask=mask, scale=scale)
        else:
            scores = torch.tanh(folded @ keys.mT * scale / cap) * cap + mask
            mixed = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
        return mixed.reshape(queries.shape)[prompt, :, column]

    def _write(self, layer: int, prompt: Tensor, slot: Tensor, *new: Tensor) -> list[Tensor]:
        if layer not in self.cache.layers:
            empty = new[0].new_zeros(len(self.cache.owner), len(new[0]), 0, new[0].shape[-1])
            self.cache.layers[layer] = (empty, empty)
        keys, values = self.cache.layers[layer]
        if (short := self.used - keys.shape[2]) > 0:
            keys, values = (pad(states, (0, 0, 0, short + self.cache.spare)) for states in (keys, values))
            self.cache.layers[layer] = keys, values
        for states, added in zip((keys, values), new, strict=True):
            states[prompt, :, slot] = added.transpose(0, 1)
            if self.shared:
                states[:, :, : self.shared] = added[:, : self.shared]
        return [keys[:, :, : self.used], values[:, :, : self.used]]

    def _place(self, like: Tensor, window: int | None, repeats: int) -> tuple[Tensor, Tensor]:
        """The indices [3, N] and the additive mask [G, 1, repeats × columns, used], on a layer's device."""
        if (like.device, window) not in self._placed:
            tokens, owner = self._tokens, self.cache.owner[self._tokens.prompt]
            distance = tokens.position[:, None] - self.cache.position[tokens.prompt]
            seen = ((owner == PROMPT) | (owner == tokens.owner[:, None])) & (distance >= 0)
            if window is not None:
                seen &= distance < window
            # Unused columns see everything, which keeps them finite.
            mask = torch.zeros(len(self.cache.owner), self.columns, self.used, dtype=like.dtype)
            mask[tokens.prompt, self._index[1]] = torch.where(seen, 0.0, -torch.inf).to(like.dtype)
            mask = mask.to(like.device).repeat(1, repeats, 1)[:, None]
            self._placed[like.device, window] = self._index.to(like.device), mask
        return self._placed[like.device, window]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, packed: Pass, **options: Any
) -> tuple[Tensor, None]:
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    window, cap = options.get("sliding_window"), options.get("softcap")
    return packed.attend(module.layer_idx, query[0], key[0], value[0], scale, window, cap)[None], None


AttentionInterface.register(ATTENTION, _attention)
