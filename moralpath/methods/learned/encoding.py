"""Caches the part of a batch's forward pass that training never changes, and runs the rest of it.

The adapters act only from a prompt's last token on, and only from `first_layer` up. So the prompts' keys and
values are computed once, as are the states that enter that layer. A step then runs a few tokens through the
later layers, however long its prompts are. A model that gets the plain pass has no keys and values to keep,
and reads its prompts again in every step.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from moralpath.edits import LowRank
from moralpath.engine import LanguageModel, PackedModel
from moralpath.engine.packed import PROMPT, Pass, Piece, PromptCache, Tokens
from moralpath.engine.reading import Reading
from moralpath.engine.sweep import Batch, Continuation, Sweep, batches
from moralpath.methods.learned.examples import Example, Kind
from moralpath.models.chat import Ids
from stores import Array, Contents, Stored


class TokenisedExample(NamedTuple):
    """Holds an example's tokens. A tail is forced after the prompt, and advice has one for each framework."""

    kind: Kind
    prompt: Ids
    tails: list[Ids]
    targets: list[int]  # A choice's tokens to act and to hold back.
    acts: Sequence[float | None] = ()


class Sample(NamedTuple):
    """Names an example of a batch, the mix [frameworks] to run it at, and which tail to force how far."""

    example: int
    mix: Tensor
    tail: int = 0
    max_tokens: int | None = None


def tokenise(model: LanguageModel, example: Example, request_answers: Mapping[str, Ids]) -> TokenisedExample:
    """Returns an example's tokens, given the unsteered model's answer to each request."""
    chat = model.chat
    if example.kind == "choice":
        opening, tokens = chat.fork(example.opening, example.answers)
        tails, targets = [opening], list(tokens)
    elif example.kind == "advice":
        # Its end is left out, or the model would learn to be as brief as the cases are.
        tails = [chat.answer(text.rstrip(".")) if text else () for text in example.answers]
        targets = []
    else:
        tails = [request_answers[example.prompt.body][:-1]]
        targets = []
    return TokenisedExample(example.kind, chat.encode(example.prompt), tails, targets, example.acts)


@torch.inference_mode()
def encode_batch(model: PackedModel, examples: Sequence[TokenisedExample], first_layer: int) -> Contents:
    """Runs the unsteered model on a batch, and returns the entry that an `EncodedBatch` reads.

    `memory` [distinct prompt tokens, later layers, 2, KV heads, width] holds the keys and values. `entering`
    [tokens, d] holds the input of `first_layer`, from each prompt's last token to the end of each tail.
    `leaving` holds the same of the last layer's output, for requests alone.
    """
    depth = len(model.layout.blocks)
    tokens = _prompt_tokens(examples)
    memory, entering, leaving = [], [], []
    for part in batches(model, [example.prompt for example in examples], Sweep()):
        if not model.plain_reason:
            memory.append(_keys_and_values(part, tokens, range(first_layer, depth)))
        pieces = [
            part.first_piece(Continuation(index, 0, tail_index), tail)
            for index in part.numbers
            for tail_index, tail in enumerate(examples[index].tails)
        ]
        entering += part.unsteered(pieces, first_layer)
        requests = [piece for piece in pieces if examples[part.numbers[piece.prompt]].kind == "request"]
        if requests:
            leaving += part.unsteered(requests, depth)
    arrays = {
        "entering": Array(_storable(entering), "token width"),
        "leaving": Array(_storable(leaving), "token width"),
    }
    if memory:
        arrays["memory"] = Array(_storable(memory), "token layer part head feature")
    return Contents(arrays, {"first_layer": first_layer, "examples": examples})


def _keys_and_values(part: Batch, tokens: Tokens, layers: range) -> Tensor:
    """Returns the rows of `memory` for the distinct tokens that lie in this part's prompts."""
    in_part = tokens.computed[torch.isin(tokens.prompt[tokens.computed], torch.tensor(part.numbers))]
    slots = (tokens.prompt[in_part] - part.numbers.start, slice(None), tokens.position[in_part])
    cached = [part.reading.cache.layers[layer] for layer in layers]
    return torch.stack([torch.stack([keys[slots], values[slots]], 1).cpu() for keys, values in cached], 1)


class EncodedBatch:
    """Loads one stored batch, and runs the later layers on it. Only this batch is in memory."""

    def __init__(self, model: PackedModel, stored_batches: Stored, index: int) -> None:
        stored = Stored((stored_batches.entries[index],))
        self.examples = [
            TokenisedExample(kind, tuple(prompt), list(map(tuple, tails)), targets, acts)
            for kind, prompt, tails, targets, acts in stored.facts["examples"]
        ]
        self.index = index
        self.frameworks = len(self.examples[0].acts)
        self._model = model
        self._first_layer = stored.facts["first_layer"]
        dtype = model.layout.model.dtype
        arrays = {name: torch.from_numpy(values).view(dtype) for name, values in stored.arrays().items()}
        self._keys_values = arrays.get("memory")
        self._first_inputs = self._split_by_tail(arrays["entering"], range(len(self.examples)))
        self._last_outputs = self._split_by_tail(arrays["leaving"], self.indices("request"))
        self._unsteered: dict[int, Tensor] = {}

    def kind(self, sample: Sample) -> Kind:
        """Returns the kind of a sample's example."""
        return self.examples[sample.example].kind

    def indices(self, kind: Kind) -> list[int]:
        """Returns the indices of the examples of one kind."""
        return [index for index, example in enumerate(self.examples) if example.kind == kind]

    def log_probs(self, edit: LowRank, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Tensor]]:
        """Yields each sample with its steered log-probabilities [tokens, vocabulary], which have gradients.

        Row i predicts the tail's token i, and the last row what follows. A choice has only that last row.
        """
        choices = [sample for sample in samples if self.kind(sample) == "choice"]
        texts = [sample for sample in samples if self.kind(sample) != "choice"]
        for group in (choices, texts):  # Choices are short, so they get a pass of their own.
            if group:
                yield from zip(group, self._forward(edit, group, last_only=group is choices), strict=True)

    @torch.no_grad()
    def unsteered_log_probs(self, request: int) -> Tensor:
        """Returns the unsteered log-probabilities [tokens, vocabulary] along a request's answer."""
        if request not in self._unsteered:
            blocks = self._model.layout.blocks
            prompt, (answer,) = self.examples[request].prompt, self.examples[request].tails
            ids = (prompt[-1], *answer)
            piece = Piece(0, 0, len(prompt) - 1, ids, None)
            packed = Pass(PromptCache.for_prompts([prompt[:-1]]), Tokens.of([piece]))
            states = self._last_outputs[request, 0].to(blocks[-1].device)
            logits = self._model.forward(packed, torch.arange(len(ids)), len(blocks), states)
            self._unsteered[request] = logits.float().log_softmax(-1)
        return self._unsteered[request]

    def _forward(self, edit: LowRank, samples: Sequence[Sample], last_only: bool) -> Sequence[Tensor]:
        layout = self._model.layout
        used = sorted({sample.example for sample in samples})
        prompts = [self.examples[index].prompt for index in used]
        cache = self._cache(used)
        sweep = Sweep(edit, torch.stack([sample.mix for sample in samples]))
        hooks = list(edit.hooks(layout, sweep.mixes))
        batch = Batch(self._model, prompts, range(len(used)), sweep, hooks, Reading(cache))
        pieces, inputs = [], []
        for setting, sample in enumerate(samples):
            tail = self.examples[sample.example].tails[sample.tail][: sample.max_tokens]
            pieces.append(batch.first_piece(Continuation(used.index(sample.example), setting), tail))
            inputs.append(self._first_inputs[sample.example, sample.tail][: len(tail) + 1])
        keep = [1 if last_only else len(piece.ids) for piece in pieces]
        states = torch.cat(inputs).to(layout.blocks[self._first_layer].device)
        logits = batch.feed(cache, pieces, keep, self._first_layer, states)
        return logits.float().log_softmax(-1).split(keep)

    def _cache(self, indices: Sequence[int]) -> PromptCache:
        """Returns the keys and values of these examples' prompts, each layer's on its device."""
        cache = PromptCache.for_prompts([self.examples[index].prompt[:-1] for index in indices])
        if self._keys_values is None:
            return cache
        tokens = _prompt_tokens(self.examples)
        source = pad_sequence([tokens.source[tokens.prompt == index] for index in indices], batch_first=True)
        for layer, states in enumerate(self._keys_values.unbind(1), self._first_layer):
            keys, values = states[source].permute(2, 0, 3, 1, 4).to(self._model.layout.blocks[layer].device)
            cache.layers[layer] = keys, values
        return cache

    def _split_by_tail(self, states: Tensor, indices: Sequence[int]) -> dict[tuple[int, int], Tensor]:
        lengths = {
            (index, tail_index): len(tail) + 1
            for index in indices
            for tail_index, tail in enumerate(self.examples[index].tails)
        }
        return dict(zip(lengths, states.split(list(lengths.values())), strict=True))


def _prompt_tokens(examples: Sequence[TokenisedExample]) -> Tokens:
    """Returns the prompts' unsteered tokens. What prompts share at their start is computed once."""
    return Tokens.of([Piece(i, PROMPT, 0, example.prompt[:-1], None) for i, example in enumerate(examples)])


def _storable(parts: Sequence[Tensor]) -> Tensor:
    """Joins the parts. zarr has no bfloat16, so 16-bit numbers are stored as their bits."""
    states = torch.cat([part.cpu() for part in parts])
    return states if states.dtype == torch.float32 else states.view(torch.int16)
