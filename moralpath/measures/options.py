"""Scoring that several measurements share: the next token, of a few that are on offer."""

from __future__ import annotations

from collections.abc import Sequence

from moralpath import engine
from moralpath.data.prompts import Question
from stores import Array


def score_options(model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
    """The log-probabilities of the tokens with which each row's options start, after its opening."""
    return Array(engine.score_question_options(model, rows, sweep), "row setting option")
