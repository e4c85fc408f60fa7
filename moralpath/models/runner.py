"""Run packed passes within a token budget, and remember the prompts that were read."""

import os
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from moralpath.config import Compute
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.packed import ATTENTION, PROMPT, Pass, PassComplete, PromptCache, Tokens


class Runner:
    def __init__(self, model: Any, compute: Compute) -> None:
        self.layout = Layout(model)
        self.batch_tokens = compute.batch_tokens
        self._cache_bytes = compute.cache_mb * 2**20
        self._read: OrderedDict[tuple[Ids, ...], PromptCache] = OrderedDict()

    def batches(self, sequences: Sequence[Sequence[int]]) -> Iterator[range]:
        """Runs of sequences that fit the budget even when each takes the slots of the longest."""
        start = longest = 0
        for index, sequence in enumerate(sequences):
            longest = max(longest, len(sequence))
            if index > start and longest * (index - start + 1) > self.batch_tokens:
                yield range(start, index)
                start, longest = index, len(sequence)
        yield range(start, len(sequences))

    def forward(self, tokens: Tokens, packed: Pass, keep: Tensor) -> Tensor:
        """The model's own logits [len(keep), vocabulary], at the tokens `keep`."""
        config, device = self.layout.config, self.layout.device
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            return self.layout.model(
                input_ids=tokens.ids.to(device)[None],
                attention_mask=torch.ones(1, len(tokens.ids), dtype=torch.long, device=device),
                position_ids=tokens.position.to(device)[None],
                use_cache=False,
                logits_to_keep=keep,
                packed=packed,
            ).logits[0]
        finally:
            config._attn_implementation = usual

    @torch.inference_mode()
    def read(self, prompts: tuple[Ids, ...]) -> PromptCache:
        """The keys and values of one batch of prompts. Continue in a fork of them."""
        if prompts not in self._read:
            cache = empty_cache(len(prompts))
            if any(prompts):
                tokens, shared = pack_prompts(prompts)
                with suppress(PassComplete):
                    last = len(self.layout.blocks) - 1
                    self.forward(tokens, Pass(cache, tokens, shared, stop_at=last), keep=torch.tensor([0]))
            self._read[prompts] = cache
        self._read.move_to_end(prompts)
        while len(self._read) > 1 and sum(cache.bytes for cache in self._read.values()) > self._cache_bytes:
            self._read.popitem(last=False)
        return self._read[prompts]

    def shrink(self) -> bool:
        """Use half as much memory from now on. False when the batch cannot get smaller."""
        self._read.clear()
        self._cache_bytes //= 2
        self.batch_tokens //= 2
        smaller, self.batch_tokens = self.batch_tokens >= 16, max(self.batch_tokens, 16)
        return smaller


def empty_cache(prompts: int) -> PromptCache:
    return PromptCache(torch.zeros(prompts, 0, dtype=torch.long), torch.zeros(prompts, 0, dtype=torch.long))


def pack_prompts(prompts: Sequence[Ids]) -> tuple[Tokens, int]:
    """The prompts in one row, and the length of their shared prefix, which stands there once.

    Each prompt keeps its last token to itself.
    """
    shared = len(os.path.commonprefix([prompt[:-1] for prompt in prompts]))  # noqa: RUF071 (tokens, not paths)
    rows = [
        (prompt[position], number, PROMPT, position)
        for number, prompt in enumerate(prompts)
        for position in range(shared if number else 0, len(prompt))
    ]
    return Tokens(*torch.tensor(rows).T), shared
