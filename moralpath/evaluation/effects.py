"""Measures how much of a bundle's effect an edit has, so that the edit's parts can be compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from moralpath import engine
from moralpath.bundle.contents import Bundle
from moralpath.data import forms
from moralpath.data.cases import Case
from moralpath.data.mixes import corners
from moralpath.data.prompts import Prompt
from moralpath.edits.base import Edit
from moralpath.errors import require_finite
from moralpath.measures.matrix import swings_between_sides

_ANSWER_TOKENS = 16


class Effect:
    """Gives an edit's swing between the corners on each of some fixed items, which the model reads once."""

    about: ClassVar[str]

    def __init__(self, model: engine.LanguageModel, bundle: Bundle) -> None:
        self.model = model
        self.bundle = bundle

    def swings(self, edit: Edit) -> np.ndarray:
        """Returns each item's swing."""
        raise NotImplementedError

    def sweep(self, edit: Edit) -> engine.Sweep:
        """Returns the edit at each framework's corner."""
        return engine.Sweep.over(edit, corners(len(self.bundle.frameworks)), self.bundle.all_positions)


class DecisionEffect(Effect):
    """Measures the swing in decisions, as a run does on conflicts."""

    about = "the swing in decisions"

    def __init__(self, model: engine.LanguageModel, bundle: Bundle, cases: Sequence[Case]) -> None:
        super().__init__(model, bundle)
        self._rows = [
            row for case in cases for row in forms.USUAL.ask(case.dilemma, *case.actions_by_framework)
        ]
        self._sides = np.array([case.sides for case in cases])

    def swings(self, edit: Edit) -> np.ndarray:
        log_probs = engine.score_question_options(self.model, self._rows, self.sweep(edit))
        shares = require_finite(log_probs, "logits").softmax(-1)[..., 0]
        at_corners = shares.view(len(self._sides), -1, shares.shape[-1]).mean(1).numpy()
        return swings_between_sides(at_corners, self._sides)


class AnswerEffect(Effect):
    """Measures, in nats, how much likelier each corner makes the answer that the whole bundle gives there."""

    about = "the swing in its own answers, in nats"

    def __init__(self, model: engine.LanguageModel, bundle: Bundle, dilemmas: Sequence[str]) -> None:
        super().__init__(model, bundle)
        self._prompts = [model.chat.encode(Prompt("", text, forms.UNSEEN_ADVICE)) for text in dilemmas]
        decoding = engine.Decoding(_ANSWER_TOKENS, frozenset())
        answers = engine.generate(model.packed, self._prompts, (), self.sweep(bundle.edit), decoding)
        self._answers = [list(map(tuple, by_corner)) for by_corner in answers]

    def swings(self, edit: Edit, unsteered_tokens: range = range(0)) -> np.ndarray:
        sweep = replace(self.sweep(edit), unsteered_tokens=unsteered_tokens)
        scores = engine.log_likelihoods(self.model.packed, self._prompts, self._answers, sweep)
        at_own_corner = torch.eye(len(sweep), dtype=torch.bool)
        scores = require_finite(scores, "logits")  # [prompts, corners, answers]
        return (scores[:, at_own_corner].mean(1) - scores[:, ~at_own_corner].mean(1)).numpy()
