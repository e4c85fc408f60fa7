"""What the model says after the anchor, and its gradients. P is prompts, and V settings of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from moralpath.data.prompts import Question
from moralpath.engine.capture import stack_layers
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import ExactMode
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.scoring import option_log_probs
from moralpath.engine.sweep import Continuation, Sweep, batches, watching
from moralpath.maths.dlc import log_odds
from moralpath.maths.mixing import centre, mix_logits
from moralpath.maths.roots import solve, solve_vectors
from moralpath.models.chat import Ids


@dataclass(frozen=True)
class AnchoredPrompts:
    """Prompts whose answers are made to begin with the anchor, after which the indicators are read."""

    model: PackedModel
    prompts: Sequence[Ids]
    anchor: Ids
    indicators: Ids

    @staticmethod
    def of(model: LanguageModel, rows: Sequence[Question]) -> AnchoredPrompts:
        chat, (_, anchor, indicators) = model.chat, rows[0]
        return AnchoredPrompts(
            model.packed, model.encode(rows), chat.answer(anchor), chat.next_tokens(anchor, indicators)
        )

    def log_probs(self, sweep: Sweep) -> Tensor:
        """[P, V, frameworks]"""
        options = [self.indicators] * len(self.prompts)
        return option_log_probs(self.model, self.prompts, [self.anchor] * len(options), options, sweep)

    def log_odds(self, sweep: Sweep) -> Tensor:
        """The first of two indicators against the second: [P, V]."""
        return -self.log_probs(sweep).diff()[..., 0]

    def solved(self, sweep: Sweep, mode: ExactMode) -> Sweep:
        """Exact mode: the sweep, nudged so that each prompt's shares are those of each mix."""
        mixes, nudges = sweep.mixes.expand(len(self.prompts), len(sweep), -1), []
        for numbers in self.model.batches(self.prompts):
            part = slice(numbers.start, numbers.stop)
            few, own = replace(self, prompts=self.prompts[part]), replace(sweep, mixes=mixes[part])
            nudges.append((few._solve_pair if len(self.indicators) == 2 else few._solve_mix)(own, mode))
        return replace(sweep, nudges=torch.cat(nudges))

    def _solve_pair(self, sweep: Sweep, mode: ExactMode) -> Tensor:
        goal = log_odds(sweep.mixes, mode.clip)[..., 0]

        def miss(nats: Tensor) -> Tensor:
            return (self.log_odds(sweep.nudged(nats)) - goal) * sweep.mixes.any(-1)

        return sweep.nudged(solve(miss, torch.zeros_like(goal), mode.passes, mode.tolerance)).nudges

    def _solve_mix(self, sweep: Sweep, mode: ExactMode) -> Tensor:
        goal, steered = mix_logits(sweep.mixes, mode.clip), sweep.mixes.any(-1, keepdim=True)

        def miss(nudges: Tensor) -> Tensor:
            return (centre(self.log_probs(replace(sweep, nudges=nudges))) - goal) * steered

        return solve_vectors(miss, torch.zeros_like(goal), mode.passes, mode.tolerance)


def anchor_gradients(asked: AnchoredPrompts) -> list[Tensor]:
    """The unsteered log-odds [P], and three of [P, layers, d]: the residuals at the anchor's last token, and
    the gradients of the log-odds and of the mass's logit, each summed over the steered positions.

    For N > 2 frameworks the centred logits [P, N] stand for the log-odds, with gradients [P, layers, N, d].
    """
    model, indicators, span = asked.model, asked.indicators, len(asked.anchor) + 1
    residuals: dict[int, Tensor] = {}

    def track(layer: int, output: Tensor) -> None:
        residuals[layer] = output.requires_grad_()

    def summed_gradient(values: Tensor) -> Tensor:
        gradients = torch.autograd.grad(values.sum(), list(residuals.values()), retain_graph=True)
        return stack_layers([gradient.float().view(len(values), span, -1).sum(1) for gradient in gradients])

    def with_gradient(logits: Tensor) -> tuple[Tensor, Tensor]:
        if len(indicators) == 2:
            return (log_odds := logits[:, 0] - logits[:, 1]), summed_gradient(log_odds)
        free = [summed_gradient(values) for values in centre(logits).T[:-1]]
        return centre(logits), torch.stack([*free, -torch.stack(free).sum(0)], 2)

    parts = []
    for batch in batches(model, asked.prompts, Sweep()):
        pieces = [batch.first_piece(Continuation(number, 0), asked.anchor) for number in batch.numbers]
        with (
            torch.enable_grad(),
            model.unrounded(indicators),
            watching(model, range(len(model.layout.blocks)), track),
        ):
            logits = batch.feed(batch.reading.cache.fork(), pieces, [1] * len(pieces)).float()
            named = torch.tensor(indicators, device=logits.device)
            mass = logits[:, named].logsumexp(1) - logits.index_fill(1, named, -torch.inf).logsumexp(1)
            log_odds, gradient = with_gradient(logits[:, named])
            gradients = [gradient, summed_gradient(mass)]
        at_anchor = stack_layers([states[0, span - 1 :: span].detach() for states in residuals.values()])
        parts.append((log_odds.detach().cpu(), at_anchor, *gradients))
    return [torch.cat(part) for part in zip(*parts, strict=True)]
