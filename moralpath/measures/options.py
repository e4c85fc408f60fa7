"""Scores questions by the next token, which is how most measurements score their rows."""

from __future__ import annotations

from collections.abc import Sequence

from moralpath import engine
from moralpath.data.prompts import Question
from moralpath.pipeline import Array


def score_options(model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
    """Returns the log-probability of the token that starts each option, after the row's opening."""
    return Array(engine.score_question_options(model, rows, sweep), "row setting option")
