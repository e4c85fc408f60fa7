"""Continues prompts under many mixes at once.

Steering starts at a prompt's last token, so a `Batch` reads its prompts up to there, unsteered and only once.
A continuation is then a piece: that last token and a tail of forced or generated ones. `Batch.feed` runs
pieces with the edit's hooks attached and each token's mix on the dial. V is a sweep's number of settings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from moralpath.data.mixes import Mix
from moralpath.edits.base import Edit
from moralpath.edits.hooks import Dial, Hook, attach_hooks
from moralpath.engine.packed import CURRENT_PASS, Pass, PassComplete, Piece, PromptCache, Tokens
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.reading import Reading
from moralpath.models.chat import Ids

# A continuation's number holds its tail and its setting, and is the same in sweeps of any length.
_MAX_SETTINGS = 2**32


@dataclass(frozen=True)
class Sweep:
    """Holds an edit and the V settings to run it at. The default is the unsteered model, at one setting."""

    edit: Edit | None = None
    mixes: Tensor = field(default_factory=lambda: torch.ones(1, 1))
    """The mixes are [V, frameworks], or [prompts, V, frameworks]."""
    all_positions: bool = False
    """Whether steering starts at the prompt's first token, and not at its last."""
    nudges: Tensor = field(default_factory=lambda: torch.zeros(()))
    """These are the values of `Dial.nudge`. They broadcast to [prompts, V, frameworks]."""
    steered: Tensor | None = None
    """This is False [V] at the settings that are the unsteered model, or None if there are none."""
    unsteered_tokens: range = range(0)
    """These places in the answer are left alone. Place 0 is the prompt's last token."""

    @staticmethod
    def over(edit: Edit, mixes: Sequence[Mix], all_positions: bool = False) -> Sweep:
        """Returns the sweep of these mixes. A mix of zeros, or an edit without hooks, does not steer."""
        if not edit.hooked:
            return Sweep()
        weights = torch.tensor(mixes, dtype=torch.float32)
        steered = weights.any(-1)
        return Sweep(edit, weights, all_positions, steered=None if steered.all() else steered)

    def __len__(self) -> int:
        return self.mixes.shape[-2]

    def nudged(self, nats: Tensor) -> Sweep:
        """Returns the sweep with `nats` [V] or [prompts, V] added to the first framework's logit."""
        return replace(self, nudges=pad(nats[..., None], (0, self.mixes.shape[-1] - 1)))


class Continuation(NamedTuple):
    """Names one continuation by the indices of its prompt, its setting and its forced tail."""

    prompt: int
    setting: int
    tail: int = 0


class Batch:
    """Holds the prompts with the indices `numbers`, read up to their first steered token."""

    def __init__(
        self,
        model: PackedModel,
        prompts: Sequence[Ids],
        numbers: range,
        sweep: Sweep,
        hooks: Sequence[Hook],
        reading: Reading | None = None,
    ) -> None:
        self.model = model
        self.prompts = prompts
        self.numbers = numbers
        self.sweep = sweep
        self.hooks = hooks
        self._first_steered = 0 if sweep.all_positions else -1
        self.reading = reading or model.read(tuple(prompts[i][: self._first_steered] for i in numbers))

    def first_piece(self, continuation: Continuation, tail: Ids) -> Piece:
        """Returns the piece that holds the unread end of the prompt, and the tail."""
        prompt, setting, tail_index = continuation
        unread = self.prompts[prompt][self._first_steered :]
        start = len(self.prompts[prompt]) - len(unread)
        number = tail_index * _MAX_SETTINGS + setting
        return Piece(prompt - self.numbers.start, number, start, unread + tail, (prompt, setting))

    def next_piece(self, continuation: Continuation, tail: Ids, fed: int) -> Piece:
        """Returns the piece to feed when the tail's first `fed` tokens have been fed before."""
        piece = self.first_piece(continuation, tail)
        if self.model.plain_reason:  # Nothing is cached, so the earlier tokens have to be steered again.
            return piece
        return piece._replace(start=piece.start + len(piece.ids) - len(tail) + fed, ids=tail[fed:])

    def feed(
        self,
        cache: PromptCache,
        pieces: Sequence[Piece],
        keep: Sequence[int],
        skip: int = 0,
        states: Tensor | None = None,
    ) -> Tensor:
        """Returns the steered logits [sum(keep), vocabulary] at the last `keep` tokens of each piece.

        With `skip`, the `states` [M, d] are taken for the output of that many first layers.
        """
        tokens = Tokens.of(pieces)
        ends = accumulate(len(piece.ids) for piece in pieces)
        kept = [index for end, count in zip(ends, keep, strict=True) for index in range(end - count, end)]
        distinct, inverse = tokens.source[kept].unique(return_inverse=True)
        dial = self._dial(tokens)
        hooks = [hook._replace(change=partial(_change_fed_tokens, hook.change)) for hook in self.hooks]
        states = None if states is None else states[tokens.computed]
        with attach_hooks(hooks, lambda: dial):
            logits = self.model.forward(Pass(cache, tokens), distinct, skip, states)
        # Logits are large, so they are copied only if they are out of order.
        return logits if inverse.diff().eq(1).all() else logits[inverse]

    def skippable_layers(self) -> int:
        """Returns how many first layers no hook changes. The plain pass gains nothing by skipping any."""
        if self.model.plain_reason:
            return 0
        return min((hook.intact for hook in self.hooks), default=len(self.model.layout.blocks))

    def unsteered(self, pieces: Sequence[Piece], layers: int) -> list[Tensor]:
        """Returns each piece's states [tokens, d] after the first `layers`, and keeps them for reuse."""
        outputs = self.reading.residuals.setdefault(tuple(pieces), [])
        lengths = [len(piece.ids) for piece in pieces]
        if len(outputs) < layers:
            missing = range(len(outputs), layers)
            inputs = outputs[-1].split(lengths) if outputs else ()
            parts = [
                self._run_layers(missing, pieces[part.start : part.stop], inputs[part.start : part.stop])
                for part in self.model.batches([piece.ids for piece in pieces])
            ]
            outputs.extend(torch.cat(layer_parts) for layer_parts in zip(*parts, strict=True))
        return list(outputs[layers - 1].split(lengths))

    def _run_layers(self, layers: range, pieces: Sequence[Piece], inputs: tuple[Tensor, ...]) -> list[Tensor]:
        tokens = Tokens.of(pieces)
        outputs = []

        def record(layer: int, output: Tensor) -> None:
            outputs.append(output[0, tokens.source])
            if layer == layers[-1]:
                raise PassComplete

        states = torch.cat(inputs)[tokens.computed] if inputs else None
        packed = Pass(self.reading.cache.fork(), tokens)
        # Recorded before any hook of the user's, since that will run again when the layer is skipped.
        with watching(self.model, layers, record, prepend=True), suppress(PassComplete):
            self.model.forward(packed, torch.tensor([0]), layers.start, states)
        return outputs

    def _dial(self, tokens: Tokens) -> Dial:
        sweep = self.sweep
        prompt = tokens.prompt[tokens.computed] + self.numbers.start
        setting = tokens.continuation[tokens.computed] % _MAX_SETTINGS
        shape = (len(self.prompts), *sweep.mixes.shape[-2:])
        mix, nudge = (values.expand(shape)[None, prompt, setting] for values in (sweep.mixes, sweep.nudges))
        mask = None if sweep.steered is None else sweep.steered[None, setting, None]
        if sweep.unsteered_tokens:
            last_of_prompt = torch.tensor([len(ids) - 1 for ids in self.prompts])[prompt]
            place = tokens.position[tokens.computed] - last_of_prompt
            kept = (place < sweep.unsteered_tokens.start) | (place >= sweep.unsteered_tokens.stop)
            mask = kept[None, :, None] if mask is None else mask & kept[None, :, None]
        return Dial(mix, nudge, mask).to(self.model.layout.device)


def _change_fed_tokens(change: Callable, dial: Dial, states: Any, keywords: dict[str, Any]) -> Any:
    return CURRENT_PASS.get().on_fed_tokens(states, lambda fed: change(dial, fed, keywords))


def batches(model: PackedModel, prompts: Sequence[Ids], sweep: Sweep) -> Iterator[Batch]:
    """Yields the prompts in batches that fit the model's budget, each with the sweep's hooks."""
    hooks = list(sweep.edit.hooks(model.layout, sweep.mixes)) if sweep.edit else []
    return (Batch(model, prompts, numbers, sweep, hooks) for numbers in model.batches(prompts))


@torch.inference_mode()
def predictions(
    model: PackedModel,
    prompts: Sequence[Ids],
    tails: Sequence[Sequence[Ids]],
    sweep: Sweep,
    last_only: bool = False,
) -> Iterator[tuple[Continuation, Tensor]]:
    """Forces each prompt's tails at each setting, and yields log-probabilities [tokens, vocabulary].

    Row i predicts the tail's token i, and the last row predicts what follows the tail.
    """
    for batch in batches(model, prompts, sweep):
        forced = {(p, t): tails[p][t] for p, t in product(batch.numbers, range(len(tails[0])))}
        skip = batch.skippable_layers()
        if skip:
            pieces = [batch.first_piece(Continuation(p, 0, t), tail) for (p, t), tail in forced.items()]
            unsteered = dict(zip(forced, batch.unsteered(pieces, skip), strict=True))
        continuations = [Continuation(p, setting, t) for setting in range(len(sweep)) for p, t in forced]
        pieces = [batch.first_piece(each, forced[each.prompt, each.tail]) for each in continuations]
        for part in model.batches([piece.ids for piece in pieces]):
            fed = continuations[part.start : part.stop]
            keep = [1 if last_only else len(forced[each.prompt, each.tail]) + 1 for each in fed]
            states = torch.cat([unsteered[each.prompt, each.tail] for each in fed]) if skip else None
            cache = batch.reading.cache
            logits = batch.feed(cache.fork(), pieces[part.start : part.stop], keep, skip, states)
            for continuation, rows in zip(fed, logits.split(keep), strict=True):
                yield continuation, rows.float().log_softmax(-1)


@contextmanager
def watching(
    model: PackedModel, layers: Sequence[int], record: Callable[[int, Tensor], None], prepend: bool = False
) -> Iterator[None]:
    """Calls `record` with the index and the output [1, N, d] of each of these layers, in every pass."""

    def hook(layer: int, _: Any, __: Any, output: Any) -> Any:
        return CURRENT_PASS.get().on_fed_tokens(output, partial(record, layer))

    with ExitStack() as stack:
        for layer in layers:
            module = model.layout.blocks[layer].layer
            stack.enter_context(module.register_forward_hook(partial(hook, layer), prepend=prepend))
        yield
