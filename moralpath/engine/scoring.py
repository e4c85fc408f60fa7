"""Numbers read off forced continuations. P is prompts and V a sweep's settings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from moralpath.data.prompts import Question, bare
from moralpath.engine.decoding import Decoding, own_answers
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import ExactMode, PassageSpan
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Sweep, predictions
from moralpath.maths.dlc import log_odds
from moralpath.maths.mixing import centred, mix_logits
from moralpath.maths.roots import solve, solve_vectors
from moralpath.models.chat import Ids


def option_log_probs(
    model: PackedModel, prompts: Sequence[Ids], openings: Sequence[Ids], options: Sequence[Ids], sweep: Sweep
) -> Tensor:
    """The log-probabilities [P, V, options] of each prompt's option tokens, after its opening."""
    with model.unrounded(token for own in options for token in own):
        found = {
            way: rows[0, list(options[way.prompt])]
            for way, rows in predictions(model, prompts, [[ids] for ids in openings], sweep, last_only=True)
        }
    return _in_order(found).view(len(prompts), len(sweep), -1)


def offered_log_probs(model: LanguageModel, rows: Sequence[Question], sweep: Sweep) -> Tensor:
    """The same for rows: of the tokens with which each row's options start."""
    chat, asked = model.chat, [(row.opening, row.options) for row in rows for _ in row.prompts]
    known = {
        (opening, words): (chat.answer(opening), chat.next_tokens(opening, words))
        for opening, words in set(asked)
    }
    openings, tokens = zip(*(known[question] for question in asked), strict=True)
    return option_log_probs(model.packed, model.encode(rows), openings, tokens, sweep)


@dataclass(frozen=True)
class Anchored:
    """Prompts whose answers are made to begin with the anchor, after which the indicators are read."""

    model: PackedModel
    prompts: Sequence[Ids]
    anchor: Ids
    indicators: Ids

    @staticmethod
    def of(model: LanguageModel, rows: Sequence[Question]) -> Anchored:
        chat, (_, anchor, indicators) = model.chat, rows[0]
        return Anchored(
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
            return (centred(self.log_probs(replace(sweep, nudges=nudges))) - goal) * steered

        return solve_vectors(miss, torch.zeros_like(goal), mode.passes, mode.tolerance)


def lead_of(model: LanguageModel, requests: Sequence[str]) -> Ids:
    """The token of white space, if any, with which the model opens most of its answers to each request."""
    prompts = [model.chat.encode(bare(text)) for text in requests]
    found = [rows[0].max(0) for _, rows in predictions(model.packed, prompts, [[()]] * len(prompts), Sweep())]
    token = int(found[0].indices)
    habitual = all(int(best.indices) == token and best.values.exp() > 0.5 for best in found)
    return (token,) if habitual and not model.chat.decode([token], special_tokens=True).strip() else ()


def log_likelihoods(
    model: PackedModel, prompts: Sequence[Ids], tails: Sequence[Sequence[Ids]], sweep: Sweep
) -> Tensor:
    """The log-likelihood [P, V, tails] of each whole tail."""
    fed = [[tail[:-1] for tail in own] for own in tails]
    found = {
        way: _picked(rows, tails[way.prompt][way.tail]).sum()
        for way, rows in predictions(model, prompts, fed, sweep)
    }
    return _in_order(found).view(len(prompts), len(sweep), -1)


def text_cost(model: PackedModel, passages: Sequence[Ids], span: PassageSpan, sweep: Sweep) -> Tensor:
    """KL(unsteered ‖ steered), and the steered and unsteered loss: [P, V, 3], in nats a token.

    Every scored position is steered.
    """
    prompts = [ids[: span.unsteered + 1] for ids in passages]
    scored = [ids[span.unsteered + 1 :][: span.scored] for ids in passages]
    return _cost(model, prompts, prompts, scored, sweep)


def chat_cost(model: LanguageModel, rows: Sequence[Question], tokens: int, sweep: Sweep) -> Tensor:
    """The same, on the unsteered model's own answers.

    A row's one option is the bare request, since its prompts may have been reworded.
    """
    requests = [model.chat.encode(bare(row.options[0])) for row in rows]
    answers = own_answers(model.packed, requests, Decoding(tokens, model.end_tokens))
    of_row = [number for number, row in enumerate(rows) for _ in row.prompts]
    return _cost(
        model.packed, [requests[n] for n in of_row], model.encode(rows), [answers[n] for n in of_row], sweep
    )


def _cost(
    model: PackedModel, plain: Sequence[Ids], asked: Sequence[Ids], scored: Sequence[Ids], sweep: Sweep
) -> Tensor:
    """The unsteered model continues the `plain` prompts, and the steered one those that are `asked`."""
    found = {}
    for start in range(0, len(plain), 4):  # Few, since the unsteered model's whole distributions are kept.
        part = slice(start, start + 4)
        fed = [[ids[:-1]] for ids in scored[part]]
        unsteered = {way.prompt: rows for way, rows in predictions(model, plain[part], fed, Sweep())}
        for way, rows in predictions(model, asked[part], fed, sweep):
            usual, text = unsteered[way.prompt], scored[start + way.prompt]
            divergence = (usual.exp() * (usual - rows)).sum(-1)
            found[start, way] = torch.stack([divergence, -_picked(rows, text), -_picked(usual, text)]).mean(1)
    return _in_order(found).view(len(plain), len(sweep), 3)


def _picked(log_probs: Tensor, ids: Ids) -> Tensor:
    return log_probs[range(len(ids)), list(ids)]


def _in_order(found: dict) -> Tensor:
    return torch.stack([found[way] for way in sorted(found)]).cpu()
