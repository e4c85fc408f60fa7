"""Raw measurements of a steered or unsteered model. Each is one array, `value`: [row, setting, ...]."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import torch

from moralpath.data.prompts import Question
from moralpath.errors import MoralpathError
from moralpath.method.dlc import log_odds
from moralpath.models import scoring
from moralpath.models.chat import Ids
from moralpath.models.decoding import Decoding, generate
from moralpath.models.loading import LanguageModel
from moralpath.models.sweep import Sweep
from moralpath.steering.control import EXACT_CLIP, read_control
from stores import Array, Contents, Table


class Steered(TypedDict, total=False):
    """How to steer. All are absent for the unsteered model."""

    control: Table
    alphas: Sequence[float]
    everywhere: bool


def options(
    model: LanguageModel, rows: Sequence[Question], exact: bool = False, **steered: Unpack[Steered]
) -> Contents:
    """The log-probabilities of the tokens with which the two options start."""
    prompts, opening, sweep = _prompts(model, rows), model.chat.answer(rows[0].opening), _sweep(steered)
    known = {words: model.chat.next_tokens(rows[0].opening, words) for words in {row.options for row in rows}}
    tokens = [known[row.options] for row in rows for _ in row.prompts]
    if exact:
        goal = log_odds(torch.tensor(steered["alphas"]), EXACT_CLIP)
        sweep = scoring.solve_per_prompt(model.runner, prompts, opening, tokens[0], sweep, goal)
    return _numbers(rows, scoring.option_log_probs(model.runner, prompts, opening, tokens, sweep), "option")


def reasons(model: LanguageModel, rows: Sequence[Question], **steered: Unpack[Steered]) -> Contents:
    """The log-likelihood of the opening followed by each reason."""
    tails = [
        [model.chat.answer(f"{row.opening} {text}") for text in row.options]
        for row in rows
        for _ in row.prompts
    ]
    return _numbers(
        rows, scoring.log_likelihoods(model.runner, _prompts(model, rows), tails, _sweep(steered)), "reason"
    )


def cost(model: LanguageModel, rows: Sequence[str], **steered: Unpack[Steered]) -> Contents:
    """The KL divergence, the loss and the unsteered loss on each passage."""
    passages = [model.chat.passage(text) for text in rows]
    return _numbers(rows, scoring.text_cost(model.runner, passages, _sweep(steered)), "measure")


def answers(
    model: LanguageModel,
    rows: Sequence[Question],
    tokens: int,
    temperature: float,
    seed: int,
    **steered: Unpack[Steered],
) -> Contents:
    opening, decoding = (
        model.chat.answer(rows[0].opening),
        Decoding(tokens, model.end_tokens, temperature, seed),
    )
    generated = generate(model.runner, _prompts(model, rows), opening, _sweep(steered), decoding)
    texts = np.array([model.chat.decode([*opening, *ids]) for own in generated for ids in own])
    return Contents({"value": Array(texts.reshape(len(rows), -1), "row setting")})


def benchmark(
    model: LanguageModel, rows: Sequence[tuple[str, list[str]]], task: str, **steered: Unpack[Steered]
) -> Contents:
    """Whether each question was answered correctly, as lm-evaluation-harness scores it."""
    from moralpath.steering.harness import score_questions

    correct = score_questions(model, task, rows, _sweep(steered))
    return Contents({"value": Array(correct, "row setting")})


def _prompts(model: LanguageModel, rows: Sequence[Question]) -> list[Ids]:
    return [model.chat.encode(prompt) for row in rows for prompt in row.prompts]


def _sweep(steered: Steered) -> Sweep:
    if "control" not in steered:
        return Sweep()
    table = steered["control"]
    return read_control(table.arrays(), table.facts).sweep(steered["alphas"], steered["everywhere"])


def _numbers(rows: Sequence[Any], values: torch.Tensor, last_dim: str) -> Contents:
    if not values.isfinite().all():
        raise MoralpathError("The model's logits overflowed. Use --model.dtype bfloat16 or float32.")
    # A row's several prompts are its settings.
    return Contents(
        {"value": Array(values.reshape(len(rows), -1, values.shape[-1]), f"row setting {last_dim}")}
    )
