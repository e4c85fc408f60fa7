"""Scoring that several measurements share: the next token, of a few that are on offer."""

from __future__ import annotations

from collections.abc import Sequence

from moralpath import engine
from moralpath.data.prompts import Question
from stores import Array


def score_options(model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
    """The log-probabilities of the tokens with which each row's options start, after its opening."""
    chat, asked = model.chat, [(row.opening, row.options) for row in rows for _ in row.prompts]
    known = {
        (opening, words): (chat.answer(opening), chat.next_tokens(opening, words))
        for opening, words in set(asked)
    }
    openings, tokens = zip(*(known[question] for question in asked), strict=True)
    return Array(
        engine.option_log_probs(model.packed, model.encode(rows), openings, tokens, sweep),
        "row setting option",
    )
