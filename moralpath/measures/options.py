"""Scoring that several measurements share: the next token, of a few that are on offer."""

from __future__ import annotations

from collections.abc import Sequence

from moralpath import engine
from moralpath.data.prompts import Question
from stores import Array


def score_options(model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
    """The log-probabilities of the tokens with which each row's options start. The rows share one opening."""
    chat, opening = model.chat, rows[0].opening
    known = {words: chat.next_tokens(opening, words) for words in {row.options for row in rows}}
    tokens = [known[row.options] for row in rows for _ in row.prompts]
    log_probs = engine.option_log_probs(model.packed, model.encode(rows), chat.answer(opening), tokens, sweep)
    return Array(log_probs, "row setting option")
