"""Numbers read off forced continuations. P is prompts and V a sweep's settings."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine.decoding import Decoding, unsteered_answers
from moralpath.engine.language_model import LanguageModel
from moralpath.engine.options import PassageSpan
from moralpath.engine.packed_model import PackedModel
from moralpath.engine.sweep import Sweep, predictions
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


def score_question_options(model: LanguageModel, rows: Sequence[Question], sweep: Sweep) -> Tensor:
    """The same for rows: of the tokens with which each row's options start."""
    chat, asked = model.chat, [(row.opening, row.options) for row in rows for _ in row.prompts]
    known = {
        (opening, words): (chat.answer(opening), chat.next_tokens(opening, words))
        for opening, words in set(asked)
    }
    openings, tokens = zip(*(known[question] for question in asked), strict=True)
    return option_log_probs(model.packed, model.encode(rows), openings, tokens, sweep)


def leading_whitespace(model: LanguageModel, requests: Sequence[str]) -> Ids:
    """The token of white space, if any, with which the model opens most of its answers to each request."""
    prompts = [model.chat.encode(bare_prompt(text)) for text in requests]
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


def prose_kl(model: PackedModel, passages: Sequence[Ids], span: PassageSpan, sweep: Sweep) -> Tensor:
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
    requests = [model.chat.encode(bare_prompt(row.options[0])) for row in rows]
    answers = unsteered_answers(model.packed, requests, Decoding(tokens, model.end_tokens))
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
