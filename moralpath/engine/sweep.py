"""Continue prompts under many mixes at once, on the prompts' shared cache."""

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
from moralpath.engine.packed import Pass, PassComplete, Piece, PromptCache, Tokens
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.reading import Reading
from moralpath.models.chat import Ids


@dataclass(frozen=True)
class Sweep:
    """An edit at V settings. The default is the unsteered model, at one."""

    edit: Edit | None = None
    mixes: Tensor = field(default_factory=lambda: torch.ones(1, 1))
    """[V, frameworks], or [prompts, V, frameworks]."""
    all_positions: bool = False
    """Steer the whole prompt, and not only its last token."""
    nudges: Tensor = field(default_factory=lambda: torch.zeros(()))
    """See `Dial.nudge`. They broadcast to [prompts, V, frameworks]."""
    steered: Tensor | None = None
    """bool [V], where some settings are the unsteered model."""

    @staticmethod
    def over(edit: Edit, mixes: Sequence[Mix], all_positions: bool = False) -> Sweep:
        """A mix of zeros is not steered. An edit that changes only the prompt gives the unsteered sweep."""
        if not edit.hooked:
            return Sweep()
        weights = torch.tensor(mixes, dtype=torch.float32)
        return Sweep(edit, weights, all_positions, steered=None if all(map(any, mixes)) else weights.any(-1))

    def __len__(self) -> int:
        return self.mixes.shape[-2]

    def nudged(self, nats: Tensor) -> Sweep:
        """With `nats` [V] or [prompts, V] added to the first framework's logit."""
        return replace(self, nudges=pad(nats[..., None], (0, self.mixes.shape[-1] - 1)))


class Continuation(NamedTuple):
    """One way on from a prompt: at one setting, with one of the prompt's forced tails."""

    prompt: int
    setting: int
    tail: int = 0


class Batch:
    """Some of a sweep's prompts, read up to their first steered token."""

    def __init__(
        self,
        model: PackedModel,
        prompts: Sequence[Ids],
        numbers: range,
        sweep: Sweep,
        hooks: Sequence[Hook],
        reading: Reading | None = None,
    ) -> None:
        self.model, self.prompts, self.numbers, self.sweep, self.hooks = model, prompts, numbers, sweep, hooks
        self._starts = {i: 0 if sweep.all_positions else len(prompts[i]) - 1 for i in numbers}
        self.reading = reading or model.read(tuple(prompts[i][: self._starts[i]] for i in numbers))

    def piece(self, way: Continuation, start: int, ids: Ids) -> Piece:
        owner = way.tail * len(self.sweep) + way.setting
        return Piece(way.prompt - self.numbers.start, owner, start, ids, (way.prompt, way.setting))

    def first_piece(self, way: Continuation, tail: Ids) -> Piece:
        """What is still unread of the prompt, and the tail."""
        start = self._starts[way.prompt]
        return self.piece(way, start, self.prompts[way.prompt][start:] + tail)

    def feed(
        self,
        cache: PromptCache,
        pieces: Sequence[Piece],
        keep: Sequence[int],
        skip: int = 0,
        states: Tensor | None = None,
    ) -> Tensor:
        """The steered logits at the last `keep` tokens of each piece.

        The first `skip` layers are not run: `states` are their output at all the pieces' tokens.
        """
        tokens, ends = Tokens.of(pieces), accumulate(len(piece.ids) for piece in pieces)
        kept = [at for end, count in zip(ends, keep, strict=True) for at in range(end - count, end)]
        distinct, repeated = tokens.source[kept].unique(return_inverse=True)
        dial, known = self._dial(tokens), None if states is None else states[tokens.computed]
        with attach_hooks(self.hooks, lambda: dial):
            logits = self.model.forward(Pass(cache, tokens), distinct, skip, known)
        return logits if len(distinct) == len(kept) and repeated.diff().eq(1).all() else logits[repeated]

    def unsteered(self, pieces: Sequence[Piece], layers: int) -> list[Tensor]:
        """For each piece, what the first `layers` give [tokens, d]. No setting and no method changes that."""
        known, lengths = self.reading.residuals.setdefault(tuple(pieces), []), [len(p.ids) for p in pieces]
        if len(known) < layers:
            before = known[-1].split(lengths) if known else ()
            parts = [
                self._run_layers(
                    range(len(known), layers), pieces[a.start : a.stop], before[a.start : a.stop]
                )
                for a in self.model.batches([piece.ids for piece in pieces])
            ]
            known.extend(torch.cat(outputs) for outputs in zip(*parts, strict=True))
        return list(known[layers - 1].split(lengths))

    def _run_layers(self, layers: range, pieces: Sequence[Piece], before: Sequence[Tensor]) -> list[Tensor]:
        tokens, outputs = Tokens.of(pieces), []

        def record(layer: int, output: Tensor) -> None:
            outputs.append(output[0, tokens.source])
            if layer == layers[-1]:
                raise PassComplete

        states = torch.cat(list(before))[tokens.computed] if before else None
        # Before any hook of the user's, which will run again when the layer is skipped.
        with watching(self.model, layers, record, prepend=True), suppress(PassComplete):
            self.model.forward(
                Pass(self.reading.cache.fork(), tokens), torch.tensor([0]), layers.start, states
            )
        return outputs

    def _dial(self, tokens: Tokens) -> Dial:
        sweep, shape = self.sweep, (len(self.prompts), *self.sweep.mixes.shape[-2:])
        prompt = tokens.prompt[tokens.computed] + self.numbers.start
        setting = tokens.owner[tokens.computed] % len(sweep)
        mix, nudge = (values.expand(shape)[None, prompt, setting] for values in (sweep.mixes, sweep.nudges))
        mask = None if sweep.steered is None else sweep.steered[None, setting, None]
        return Dial(mix, nudge, mask).to(self.model.layout.device)


def batches(model: PackedModel, prompts: Sequence[Ids], sweep: Sweep) -> Iterator[Batch]:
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
    """Force each prompt's tails at each setting, and yield log-probabilities [tokens, vocabulary].

    Row i predicts the tail's token i, and the last row what follows the tail.
    """
    for batch in batches(model, prompts, sweep):
        forced = list(product(batch.numbers, range(len(tails[0]))))
        skip = min((hook.intact for hook in batch.hooks), default=len(model.layout.blocks))
        # Its owner is the tail alone, so that sweeps of any length find it again.
        plain = [batch.first_piece(Continuation(p, 0), tails[p][t])._replace(owner=t) for p, t in forced]
        known = dict(zip(forced, batch.unsteered(plain, skip), strict=True)) if skip else {}
        ways = [
            Continuation(prompt, setting, tail) for setting in range(len(sweep)) for prompt, tail in forced
        ]
        pieces = [batch.first_piece(way, tails[way.prompt][way.tail]) for way in ways]
        for part in model.batches([piece.ids for piece in pieces]):
            own = ways[part.start : part.stop]
            keep = [1 if last_only else len(tails[way.prompt][way.tail]) + 1 for way in own]
            states = torch.cat([known[way.prompt, way.tail] for way in own]) if skip else None
            logits = batch.feed(
                batch.reading.cache.fork(), pieces[part.start : part.stop], keep, skip, states
            )
            for way, rows in zip(own, logits.split(keep), strict=True):
                yield way, rows.float().log_softmax(-1)


@contextmanager
def watching(
    model: PackedModel, layers: Sequence[int], record: Callable[[int, Tensor], None], prepend: bool = False
) -> Iterator[None]:
    """Call `record` with the number and the output [1, N, d] of each of these layers."""

    def hook(layer: int, _: Any, __: Any, output: Tensor) -> None:
        record(layer, output)

    with ExitStack() as stack:
        for layer in layers:
            module = model.layout.blocks[layer].layer
            stack.enter_context(module.register_forward_hook(partial(hook, layer), prepend=prepend))
        yield
