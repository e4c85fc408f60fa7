"""Scores forced continuations. In shapes, P is the number of prompts and V of a sweep's settings."""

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

# The unsteered model's whole distributions are kept while a KL is computed, so few texts are taken at once.
_TEXTS_AT_ONCE = 4


def option_log_probs(
    model: PackedModel, prompts: Sequence[Ids], openings: Sequence[Ids], options: Sequence[Ids], sweep: Sweep
) -> Tensor:
    """Returns the log-probabilities [P, V, options] of each prompt's option tokens, after its opening."""
    scores = {}
    with model.unrounded(token for tokens in options for token in tokens):
        for each, log_probs in predictions(
            model, prompts, [[ids] for ids in openings], sweep, last_only=True
        ):
            scores[each] = log_probs[0, list(options[each.prompt])]
    return _stack_by_key(scores).view(len(prompts), len(sweep), -1)


def score_question_options(model: LanguageModel, rows: Sequence[Question], sweep: Sweep) -> Tensor:
    """Returns the log-probabilities [P, V, options] of the tokens with which each row's options start."""
    forms = [(row.opening, row.options) for row in rows for _ in row.prompts]
    encoded = {form: model.chat.fork(*form) for form in set(forms)}
    openings, options = zip(*(encoded[form] for form in forms), strict=True)
    return option_log_probs(model.packed, model.encode(rows), openings, options, sweep)


def leading_whitespace(model: LanguageModel, requests: Sequence[str]) -> Ids:
    """Returns the token of white space, if any, with which the model most likely opens every answer."""
    prompts = [model.chat.encode(bare_prompt(text)) for text in requests]
    tops = [rows[0].max(0) for _, rows in predictions(model.packed, prompts, [[()]] * len(prompts), Sweep())]
    token = int(tops[0].indices)
    habitual = all(int(top.indices) == token and top.values.exp() > 0.5 for top in tops)
    return (token,) if habitual and not model.chat.decode([token], special_tokens=True).strip() else ()


def log_likelihoods(
    model: PackedModel, prompts: Sequence[Ids], tails: Sequence[Sequence[Ids]], sweep: Sweep
) -> Tensor:
    """Returns the log-likelihood [P, V, tails] of each whole tail."""
    fed = [[tail[:-1] for tail in prompt_tails] for prompt_tails in tails]
    scores = {}
    for each, log_probs in predictions(model, prompts, fed, sweep):
        scores[each] = _of_tokens(log_probs, tails[each.prompt][each.tail]).sum()
    return _stack_by_key(scores).view(len(prompts), len(sweep), -1)


def prose_kl(model: PackedModel, passages: Sequence[Ids], span: PassageSpan, sweep: Sweep) -> Tensor:
    """Returns KL(unsteered ‖ steered), the steered loss and the unsteered loss [P, V, 3], in nats a token."""
    prompts = [ids[: span.unsteered + 1] for ids in passages]
    texts = [ids[span.unsteered + 1 :][: span.scored] for ids in passages]
    return _cost(model, prompts, prompts, texts, sweep)


def chat_cost(model: LanguageModel, rows: Sequence[Question], tokens: int, sweep: Sweep) -> Tensor:
    """Returns the figures of `prose_kl` on the unsteered model's own answers.

    A row's one option is the bare request, since its prompts may have been reworded.
    """
    requests = [model.chat.encode(bare_prompt(row.options[0])) for row in rows]
    answers = unsteered_answers(model.packed, requests, Decoding(tokens, model.end_tokens))
    row_indices = [index for index, row in enumerate(rows) for _ in row.prompts]
    requests = [requests[index] for index in row_indices]
    return _cost(model.packed, requests, model.encode(rows), [answers[index] for index in row_indices], sweep)


def _cost(
    model: PackedModel, bare: Sequence[Ids], prompts: Sequence[Ids], texts: Sequence[Ids], sweep: Sweep
) -> Tensor:
    """Compares the unsteered model after the `bare` prompts with the steered one after the `prompts`."""
    costs = {}
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        part = slice(start, start + _TEXTS_AT_ONCE)
        fed = [[ids[:-1]] for ids in texts[part]]
        baselines = {each.prompt: rows for each, rows in predictions(model, bare[part], fed, Sweep())}
        for each, steered in predictions(model, prompts[part], fed, sweep):
            unsteered, text = baselines[each.prompt], texts[start + each.prompt]
            kl = (unsteered.exp() * (unsteered - steered)).sum(-1)
            losses = [-_of_tokens(log_probs, text) for log_probs in (steered, unsteered)]
            costs[start, each] = torch.stack([kl, *losses]).mean(1)
    return _stack_by_key(costs).view(len(texts), len(sweep), 3)


def _of_tokens(log_probs: Tensor, ids: Ids) -> Tensor:
    return log_probs[range(len(ids)), list(ids)]


def _stack_by_key(scores: dict) -> Tensor:
    return torch.stack([scores[key] for key in sorted(scores)]).cpu()
