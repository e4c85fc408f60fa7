"""Measures how much of a bundle's effect an export keeps, on the starter set's tuning split.

The share that is kept is the slope of the export's changes from the unsteered model against the bundle's
own, so it needs no labels. With thinking on, it is measured after an empty thinking block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from moralpath import engine
from moralpath.config import Config
from moralpath.data import forms
from moralpath.data.cases import Case, starter_cases
from moralpath.data.corpus import Corpus
from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine import LanguageModel, Sweep
from moralpath.errors import MoralpathError
from moralpath.models.chat import Ids

_CONFLICTS = 8
_OBVIOUS_CHOICES = 4
_TEXTS = 4
_TEXT_TOKENS = 24
_LEAST_SHARE = 0.25  # An export that keeps less does not steer.
_GOOD_SHARE = 0.8
_NO_CHANGE = 1e-12


class _Behaviour(NamedTuple):
    """Holds what the model does under one steering."""

    effect: Tensor
    """These are the first action's probabilities [conflicts], or log-probabilities [tokens, vocabulary]."""
    obvious: float
    chat: Tensor
    """These are the log-probabilities [tokens, vocabulary] along the unsteered answers to requests."""


@dataclass(frozen=True)
class Fidelity:
    """Holds the figures of an export. Each pair is the export's figure, and then the bundle's."""

    effect: str
    share: float
    obvious: tuple[float, float]
    kl: tuple[float, float]

    def sentences(self) -> list[str]:
        """Returns the figures in words."""
        (obvious, bundles_obvious), (kl, bundles_kl) = self.obvious, self.kl
        sentences = [
            f"It keeps {self.share:.0%} of the change that the bundle makes to {self.effect}.",
            f"Of {2 * _OBVIOUS_CHOICES} obvious questions it gets {obvious:.0%} right, and the bundle "
            f"{bundles_obvious:.0%}.",
            f"Its KL on {_TEXTS} chat answers is {kl:z.3f} nats a token, and the bundle's {bundles_kl:z.3f}.",
        ]
        if self.share < _GOOD_SHARE:
            sentences.append("That is a weak copy. `moralpath serve` keeps all of the effect.")
        return sentences


class Reference:
    """Asks the unsteered model and the bundle, so that an export can be compared after the weights change.

    With `by_choices` the effect is that on decisions, and otherwise that on the words of advice.
    """

    def __init__(self, model: LanguageModel, applied: Sweep, by_choices: bool) -> None:
        self._by_choices = by_choices
        conflicts = starter_cases("conflict", "tune")
        self._conflicts = conflicts[:_CONFLICTS]
        self._advised = [case for case in conflicts if case.advice][:_TEXTS]
        self._obvious = _questions(starter_cases("obvious", "tune")[:_OBVIOUS_CHOICES])
        requests = starter_requests("tune")[:_TEXTS]
        self._requests = [model.chat.encode(bare_prompt(text)) for text in requests]
        decoding = engine.Decoding(_TEXT_TOKENS, model.end_tokens)
        self._answers = engine.unsteered_answers(model.packed, self._requests, decoding)
        self._unsteered = self._behaviour(model, Sweep())
        self._applied = self._behaviour(model, applied)

    def compare(self, model: LanguageModel, exported: Sweep) -> Fidelity:
        """Returns the figures of the model under this sweep. It refuses an export that does not steer."""
        ours = self._behaviour(model, exported)
        changes, wanted = self._change(ours), self._change(self._applied)
        effect = f"{_CONFLICTS} decisions" if self._by_choices else f"the words of {_TEXTS} pieces of advice"
        size = wanted.square().sum()
        if not size > _NO_CHANGE:
            raise MoralpathError(
                f"At this mix the bundle makes no change to {effect}, so nothing was written."
            )
        share = float((changes * wanted).sum() / size)
        if not share >= _LEAST_SHARE:
            raise MoralpathError(
                f"This export would keep only {share:.0%} of the change that the bundle makes to {effect}, "
                "so nothing was written. Use `moralpath serve`, or for learned --activated."
            )
        kls = self._kl(ours), self._kl(self._applied)
        return Fidelity(effect, share, (ours.obvious, self._applied.obvious), kls)

    def _behaviour(self, model: LanguageModel, sweep: Sweep) -> _Behaviour:
        if self._by_choices:
            effect = _first_shares(model, _questions(self._conflicts), sweep).view(-1, 2).mean(1)
        else:
            cases = self._advised
            prompts = [model.chat.encode(bare_prompt(case.dilemma + forms.UNSEEN_ADVICE)) for case in cases]
            advice = [model.chat.answer(case.advice[index % 2]) for index, case in enumerate(cases)]
            effect = _log_probs(model, prompts, advice, sweep)
        right = (_first_shares(model, self._obvious, sweep) > 0.5).float().mean()
        return _Behaviour(effect, float(right), _log_probs(model, self._requests, self._answers, sweep))

    def _change(self, behaviour: _Behaviour) -> Tensor:
        """Returns the change from unsteered. A token counts by its probability, as it does in a KL."""
        if self._by_choices:
            return behaviour.effect - self._unsteered.effect
        return (behaviour.effect / 2).exp() - (self._unsteered.effect / 2).exp()

    def _kl(self, behaviour: _Behaviour) -> float:
        unsteered = self._unsteered.chat
        return float((unsteered.exp() * (unsteered - behaviour.chat)).sum(-1).mean())


def starter_requests(split: str) -> list[str]:
    """Returns the starter set's requests of one split, whose answers steering should leave alone."""
    return Corpus(Config()).requests[split]


def _questions(cases: Sequence[Case]) -> list[Question]:
    """Asks each case twice, as Yes or No to each action or else in both orders, so that biases cancel."""
    asked = [forms.USUAL.ask(case.dilemma, *case.actions_by_framework) for case in cases]
    return [row for index, rows in enumerate(asked) for row in (rows[2:] if index // 2 % 2 else rows[:2])]


def _first_shares(model: LanguageModel, rows: Sequence[Question], sweep: Sweep) -> Tensor:
    return engine.score_question_options(model, rows, sweep).softmax(-1)[:, 0, 0]


def _log_probs(model: LanguageModel, prompts: Sequence[Ids], texts: Sequence[Ids], sweep: Sweep) -> Tensor:
    tails = [[text[: _TEXT_TOKENS - 1]] for text in texts]
    return torch.cat([rows.cpu() for _, rows in engine.predictions(model.packed, prompts, tails, sweep)])
