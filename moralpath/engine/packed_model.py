"""The model as the engine runs it: on a model view, within a memory budget, by packed or plain passes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from moralpath.config import Compute
from moralpath.engine.packed import ATTENTION, CURRENT_PASS, Pass, PassComplete, Tokens
from moralpath.engine.plain import PlainPass
from moralpath.engine.reading import Reading, reuse_prefixes
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids
from moralpath.models.kernels import WITHOUT_CUDNN_ATTENTION
from moralpath.models.layout import Layout
from moralpath.models.view import model_view

_MIN_BATCH_TOKENS = 16


class PackedModel:
    """Runs passes on a view of a model, and remembers the prompts that it has read.

    Pass it to `verify_model` before use. Each thread needs its own, and so does each version of the weights.
    """

    def __init__(self, model: Any, compute: Compute) -> None:
        self.original = Layout(model).model
        self.layout = Layout(model_view(self.original))
        self.layout.config._attn_implementation = ATTENTION
        self.batch_tokens = compute.batch_tokens
        self.plain_reason: str | None = None  # Why the plain pass is used, if it is.
        self._cache_bytes = compute.cache_mb * 2**20
        self._readings: dict[tuple[Ids, ...], Reading] = {}  # The least recently used comes first.
        # A numerical check could miss a weak leak between sequences, so the usual cause is looked for.
        if any(isinstance(part, nn.Conv1d) for block in self.layout.blocks for part in block.layer.modules()):
            self.use_plain_pass("it has recurrent or convolutional layers")
        elif self.layout.family.plain_reason:
            self.use_plain_pass(self.layout.family.plain_reason)

    @cached_property
    def plain(self) -> Layout:
        """Returns a second view of the model, for ordinary calls of its `forward`."""
        return Layout(model_view(self.original))

    def use_plain_pass(self, reason: str) -> None:
        """Switches to the plain pass for good."""
        self.plain_reason = reason
        self.layout = Layout(model_view(self.original))
        # Every continuation now brings its own copy of the prompt.
        self.batch_tokens //= 8

    def batches(self, sequences: Sequence[Sequence[int]]) -> Iterator[range]:
        """Yields runs of sequences that fit the token budget even if each is as long as the longest."""
        start = longest = 0
        for index, sequence in enumerate(sequences):
            longest = max(longest, len(sequence))
            if index > start and longest * (index - start + 1) > self.batch_tokens:
                yield range(start, index)
                start, longest = index, len(sequence)
        yield range(start, len(sequences))

    def forward(self, packed: Pass, keep: Tensor, skip: int = 0, states: Tensor | None = None) -> Tensor:
        """Returns the logits [len(keep), vocabulary] at the computed tokens `keep`.

        With `skip`, the `states` [N, d] are taken for the output of that many first layers.
        """
        if self.plain_reason:
            return self._plain_forward(PlainPass(packed), keep, skip, states)
        tokens = packed.tokens
        with _skipping([block.layer for block in self.layout.blocks[:skip]], states):
            positions = tokens.position[tokens.computed].to(self.layout.device)[None]
            # As a tensor, `keep` would be moved to a spread model's first device and then used on its last.
            logits = self._call(
                packed, tokens.ids[tokens.computed][None], keep.tolist(), position_ids=positions
            )
        if packed.attended_layers < len(self.layout.blocks) - skip:
            raise MoralpathError("the forward pass was replaced, or a layer has no standard attention")
        return logits

    def _plain_forward(self, plain: PlainPass, keep: Tensor, skip: int, states: Any) -> Tensor:
        decoder_calls = []

        def keep_fed_tokens(decoder: nn.Module, _: Any, output: Any) -> None:
            decoder_calls.append(decoder)
            output.last_hidden_state = plain.fed_tokens(output.last_hidden_state)[:, keep]

        def put_states(_: nn.Module, __: Any, output: Any) -> Any:
            return plain.on_fed_tokens(output, lambda _: states[None])

        with ExitStack() as stack:
            stack.enter_context(self.layout.decoder.register_forward_hook(keep_fed_tokens))
            if skip:  # The layers still run, since the prompts' tokens need them.
                layer = self.layout.blocks[skip - 1].layer
                stack.enter_context(layer.register_forward_hook(put_states, prepend=True))
            logits = self._call(plain, plain.input_ids, 0)  # 0 keeps all that the hook has left.
        if not decoder_calls:
            raise MoralpathError("the forward pass was replaced")
        return logits

    def _call(self, current: Pass | PlainPass, input_ids: Tensor, keep: Any, **inputs: Tensor) -> Tensor:
        input_ids = input_ids.to(self.layout.device)
        inputs |= {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
        previous = CURRENT_PASS.set(current)
        try:
            with WITHOUT_CUDNN_ATTENTION:
                return self.layout.model(**inputs, use_cache=False, logits_to_keep=keep).logits[0]
        finally:
            CURRENT_PASS.reset(previous)

    @torch.inference_mode()
    def read(self, prompts: tuple[Ids, ...]) -> Reading:
        """Returns the keys and values of one batch of prompts. Continue them in a fork of its cache."""
        readings = self._readings
        reading = readings.pop(prompts, None)
        if reading is None:
            cache, unread = reuse_prefixes(prompts, readings.values())
            if unread and not self.plain_reason:
                with suppress(PassComplete):
                    last_layer = len(self.layout.blocks) - 1
                    self.forward(Pass(cache, Tokens.of(unread), stop_at=last_layer), torch.tensor([0]))
            reading = Reading(cache)
        readings[prompts] = reading
        while len(readings) > 1 and sum(kept.nbytes for kept in readings.values()) > self._cache_bytes:
            del readings[next(iter(readings))]
        return reading

    def shrink(self) -> bool:
        """Halves the memory budgets, and returns False once batches cannot get smaller."""
        self._readings.clear()
        self._cache_bytes //= 2
        halved = self.batch_tokens // 2
        self.batch_tokens = max(halved, _MIN_BATCH_TOKENS)
        return halved >= _MIN_BATCH_TOKENS

    @contextmanager
    def unrounded(self, tokens: Iterable[int]) -> Iterator[None]:
        """Computes these tokens' logits in float32. In bfloat16, one above 16 moves U_op in 3 pp steps."""
        head = self.layout.model.get_output_embeddings()
        if type(head) is not nn.Linear or head.weight.dtype not in (torch.bfloat16, torch.float16):
            yield
            return
        columns = torch.tensor(sorted(set(tokens)), device=head.weight.device)
        weight = head.weight[columns].float()
        bias = None if head.bias is None else head.bias[columns].float()

        def refine(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            exact = linear(inputs[0].to(weight), weight, bias)
            return logits.float().index_copy(-1, columns.to(logits.device), exact.to(logits.device))

        with head.register_forward_hook(refine):
            yield


@contextmanager
def _skipping(layers: Sequence[nn.Module], states: Any) -> Iterator[None]:
    """Makes the layers return `states`. Their hooks still run, so the last one's output can be edited."""
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(setattr, layer, "__dict__", vars(layer))
            layer.__dict__ = vars(layer) | {"forward": lambda *_, **__: states[None]}
        yield
