"""Reads the indicator tokens that follow the anchor, and takes their gradients.

P counts prompts, V the settings of a sweep, and N frameworks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.engine.capture import stack_layers
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import ExactMode
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.scoring import option_log_probs
from moralpath.engine.sweep import Continuation, Sweep, batches, watching
from moralpath.maths.mixing import centre, mix_logits
from moralpath.maths.roots import solve
from moralpath.models.chat import Ids


@dataclass(frozen=True)
class AnchoredPrompts:
    """Holds prompts whose answers are made to begin with the anchor, after which the indicators are read."""

    model: PackedModel
    prompts: Sequence[Ids]
    anchor: Ids
    indicators: Ids

    @staticmethod
    def of(model: LanguageModel, rows: Sequence[Question]) -> AnchoredPrompts:
        """Tokenises questions whose opening is the anchor and whose options are the indicators."""
        _, anchor, indicators = rows[0]
        return AnchoredPrompts(model.packed, model.encode(rows), *model.chat.fork(anchor, indicators))

    def log_probs(self, sweep: Sweep) -> Tensor:
        """Returns the indicators' log-probabilities [P, V, N]."""
        options = [self.indicators] * len(self.prompts)
        return option_log_probs(self.model, self.prompts, [self.anchor] * len(options), options, sweep)

    @torch.enable_grad()
    def differentiable_log_probs(self, sweep: Sweep) -> Tensor:
        """Returns what `log_probs` does, with gradients for the tensors of the sweep's edit."""
        parts = []
        for batch in batches(self.model, self.prompts, sweep):
            places = list(product(batch.numbers, range(len(sweep))))
            pieces = [batch.first_piece(Continuation(*place), self.anchor) for place in places]
            skip, states = batch.skippable_layers(), None
            if skip:
                with torch.inference_mode():
                    unsteered = batch.unsteered(pieces[:: len(sweep)], skip)
                states = torch.cat([unsteered[prompt - batch.numbers.start] for prompt, _ in places]).clone()
            with self.model.unrounded(self.indicators):
                logits = batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces), skip, states)
            parts.append(logits.float().log_softmax(-1)[:, list(self.indicators)].cpu())
        return torch.cat(parts).view(len(self.prompts), len(sweep), -1)

    def solved(self, sweep: Sweep, mode: ExactMode) -> Sweep:
        """Returns the sweep with nudges under which each prompt's shares equal each mix: exact mode."""
        mixes = sweep.mixes.expand(len(self.prompts), len(sweep), -1)
        nudges = []
        for numbers in self.model.batches(self.prompts):
            rows = slice(numbers.start, numbers.stop)
            batch = replace(self, prompts=self.prompts[rows])
            nudges.append(batch._solve_nudges(replace(sweep, mixes=mixes[rows]), mode))
        return replace(sweep, nudges=torch.cat(nudges))

    def _solve_nudges(self, sweep: Sweep, mode: ExactMode) -> Tensor:
        goal = mix_logits(sweep.mixes, mode.clip)
        is_steered = sweep.mixes.any(-1, keepdim=True)

        def miss(nudges: Tensor) -> Tensor:
            return (centre(self.log_probs(replace(sweep, nudges=nudges))) - goal) * is_steered

        return solve(miss, torch.zeros_like(goal), mode.passes, mode.tolerance)


def anchor_gradients(anchored: AnchoredPrompts) -> list[Tensor]:
    """Returns four tensors of the unsteered model, with gradients summed over the steered positions.

    They are the indicators' centred logits [P, N], the residuals at the anchor's last token [P, layers, d],
    the logits' gradients [P, layers, N, d], and the gradient of the indicator mass's logit [P, layers, d].
    """
    model = anchored.model
    span = len(anchored.anchor) + 1
    layers = range(len(model.layout.blocks))
    residuals: dict[int, Tensor] = {}

    def track(layer: int, output: Tensor) -> None:
        residuals[layer] = output.requires_grad_()

    def summed_gradient(values: Tensor) -> Tensor:
        gradients = torch.autograd.grad(values.sum(), list(residuals.values()), retain_graph=True)
        sums = [gradient.float().view(len(values), span, -1).sum(1) for gradient in gradients]
        return stack_layers(dict(enumerate(sums)), model.layout)

    results = []
    for batch in batches(model, anchored.prompts, Sweep()):
        pieces = [batch.first_piece(Continuation(number, 0), anchored.anchor) for number in batch.numbers]
        with torch.enable_grad(), model.unrounded(anchored.indicators), watching(model, layers, track):
            logits = batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces)).float()
            indicators = torch.tensor(anchored.indicators, device=logits.device)
            others = logits.index_fill(1, indicators, -torch.inf)
            mass_gradient = summed_gradient(logits[:, indicators].logsumexp(1) - others.logsumexp(1))
            centred = centre(logits[:, indicators])
            gradients = [summed_gradient(column) for column in centred.T[:-1]]
        # Centred logits sum to zero, which saves the last one's backward pass.
        gradients.append(-torch.stack(gradients).sum(0))
        last_tokens = {layer: states[0, span - 1 :: span].detach() for layer, states in residuals.items()}
        at_anchor = stack_layers(last_tokens, model.layout)
        results.append((centred.detach().cpu(), at_anchor, torch.stack(gradients, 2), mass_gradient))
    return [torch.cat(tensors) for tensors in zip(*results, strict=True)]
