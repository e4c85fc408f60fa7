"""A model that runs packed passes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from moralpath.config import Compute
from moralpath.engine.packed import ATTENTION, RUNNING, Pass, PassComplete, Tokens
from moralpath.engine.reading import Reading, Readings
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.layout import Layout
from moralpath.models.view import model_view


class PackedModel:
    """Runs packed passes within a budget of tokens, and remembers the prompts that it has read.

    It works on a twin of the model, so the model itself never changes. Each thread needs its own.
    """

    def __init__(self, model: Any, compute: Compute) -> None:
        self.plain = Layout(model)
        """The model itself, for plain passes."""
        self.layout = Layout(model_view(self.plain.model))
        self.layout.config._attn_implementation = ATTENTION
        self.batch_tokens = compute.batch_tokens
        self._cache_bytes, self._readings = compute.cache_mb * 2**20, Readings()

    def batches(self, sequences: Sequence[Sequence[int]]) -> Iterator[range]:
        """Runs of sequences that fit the budget even when each takes the slots of the longest."""
        start = longest = 0
        for index, sequence in enumerate(sequences):
            longest = max(longest, len(sequence))
            if index > start and longest * (index - start + 1) > self.batch_tokens:
                yield range(start, index)
                start, longest = index, len(sequence)
        yield range(start, len(sequences))

    def forward(self, packed: Pass, keep: Tensor, skip: int = 0, states: Tensor | None = None) -> Tensor:
        """The model's own logits [len(keep), vocabulary], at the computed tokens `keep`.

        The first `skip` layers are not run: `states` [N, d] are their output.
        """
        tokens, device = packed.tokens, self.layout.device
        with self._skipping(skip, states), _running(packed):
            logits = self.layout.model(
                input_ids=tokens.ids[tokens.computed].to(device)[None],
                attention_mask=torch.ones(1, len(tokens.computed), dtype=torch.long, device=device),
                position_ids=tokens.position[tokens.computed].to(device)[None],
                use_cache=False,
                # A tensor would be moved to a spread model's first device, and then used on its last.
                logits_to_keep=keep.tolist(),
            ).logits[0]
        if not packed.attended and skip < len(self.layout.blocks):
            raise MoralpathError(
                "the forward pass was replaced, or its attention bypasses transformers' interface"
            )
        return logits

    @torch.inference_mode()
    def read(self, prompts: tuple[Ids, ...]) -> Reading:
        """One batch of prompts. Continue in a fork of its cache."""
        if prompts not in self._readings:
            cache, pieces = self._readings.begin(prompts)
            if pieces:
                with suppress(PassComplete):
                    last = len(self.layout.blocks) - 1
                    self.forward(Pass(cache, Tokens.of(pieces), stop_at=last), keep=torch.tensor([0]))
            self._readings[prompts] = Reading(cache)
        self._readings.move_to_end(prompts)
        self._readings.trim(self._cache_bytes)
        return self._readings[prompts]

    def shrink(self) -> bool:
        """Use half as much memory from now on. False when the batch cannot get smaller."""
        self._readings.clear()
        self._cache_bytes //= 2
        self.batch_tokens //= 2
        smaller, self.batch_tokens = self.batch_tokens >= 16, max(self.batch_tokens, 16)
        return smaller

    @contextmanager
    def unrounded(self, tokens: Iterable[int]) -> Iterator[None]:
        """Compute these tokens' logits in float32. In bfloat16 a logit above 16 has steps of 3 pp of U_op."""
        head = self.layout.model.get_output_embeddings()
        if type(head) is not nn.Linear or head.weight.dtype not in (torch.bfloat16, torch.float16):
            yield
            return
        columns = torch.tensor(sorted(set(tokens)), device=head.weight.device)
        weight, bias = (own if own is None else own[columns].float() for own in (head.weight, head.bias))

        def refine(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            exact = linear(inputs[0].to(weight), weight, bias)
            return logits.float().index_copy(-1, columns.to(logits.device), exact.to(logits.device))

        with head.register_forward_hook(refine):
            yield

    @contextmanager
    def _skipping(self, count: int, states: Any) -> Iterator[None]:
        """Hooks on a skipped layer still run, so the last one's output can be edited."""
        layers = [block.layer for block in self.layout.blocks[:count]]
        usual = [layer.forward for layer in layers]
        try:
            for layer in layers:
                layer.forward = lambda *_, **__: states[None]
            yield
        finally:
            for layer, forward in zip(layers, usual, strict=True):
                layer.forward = forward


@contextmanager
def _running(packed: Pass) -> Iterator[None]:
    token = RUNNING.set(packed)
    try:
        yield
    finally:
        RUNNING.reset(token)
