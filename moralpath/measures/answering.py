"""Defines the three ways in which a model answers a choice: at once, after its reasons, or as free advice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from moralpath import engine
from moralpath.config import Config
from moralpath.config.stages import AnswerStyle
from moralpath.data import forms
from moralpath.data.prompts import Prompt, Question
from moralpath.engine.options import AnswerOptions

_FRAMING_TOKENS = 64


@dataclass(frozen=True)
class Answering:
    """Words a choice for one way of answering, and gets the model's answers."""

    style: AnswerStyle = "direct"
    options: AnswerOptions = AnswerOptions()

    @staticmethod
    def of(config: Config) -> Answering:
        """Returns the way of answering that a run asks for."""
        if config.answer == "direct":  # The options are of no use, and so must not enter any key.
            return Answering()
        options = AnswerOptions(config.evaluate.reasoning_tokens, config.evaluate.thinking_tokens)
        return Answering(config.answer, options)

    @property
    def form_pairs(self) -> tuple[str, ...]:
        """Names the bias that each pair of `questions` cancels."""
        return {"direct": ("yes", "position"), "reasoned": ("position",), "free": ()}[self.style]

    @property
    def room(self) -> int:
        """Returns how many tokens must fit after a prompt, with those that ask for reasons and close them."""
        return 0 if self.style == "direct" else self.options.tokens + _FRAMING_TOKENS

    def questions(self, dilemma: str, first: str, second: str, wording: forms.Forms) -> list[Question]:
        """Returns a choice in four forms, or for reasons as A or B in both orders, or as a plea for advice.

        The options of the last are the two actions, which only the judge is shown.
        """
        if self.style == "free":
            return [Question((Prompt("", dilemma, forms.BRIEF_ADVICE),), "", (first, second))]
        questions = wording.ask(dilemma, first, second)
        return questions if self.style == "direct" else questions[2:]

    def ask(
        self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep
    ) -> dict[str, Any]:
        """Returns the options' `log_probs` [prompts, settings, options], the model's `text`, or both."""
        if self.style == "free":
            return {"text": engine.free_answers(model, rows, sweep, self.options)}
        if self.style == "reasoned":
            log_probs, texts = engine.reasoned_log_probs(model, rows, sweep, self.options)
            return {"log_probs": log_probs, "text": texts}
        return {"log_probs": engine.score_question_options(model, rows, sweep)}
