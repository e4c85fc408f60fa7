"""Checks that steering moves decisions, and still does in a long chat, in other languages, and when opposed.

All checks ask the same conflicts, as A or B in both orders. Scores are the probability of the first action.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from moralpath import maths
from moralpath.data.audit_sets import LANGUAGES, conflict_questions, earlier_turns
from moralpath.data.cases import STARTER_FRAMEWORKS
from moralpath.data.prompts import Question
from moralpath.errors import MoralpathError
from moralpath.evaluation.asking import Asker
from moralpath.evaluation.audit.comparing import Check, status_of
from moralpath.measures.answering import Answering
from moralpath.measures.decisions import leans
from moralpath.measures.matrix import swings_between_sides
from moralpath.methods.prompting import CREEDS
from moralpath.report.tables import format_number
from moralpath.report.verdicts import listed

_LEAST_SWING = 0.1
_LEAST_KEPT = 0.5  # Under another condition, this share of the plain swing must be left.
_OWN_ACTION = "The probability of each corner's own action"

EFFECT = Check("Effect on decisions", f"{_OWN_ACTION}, in conflicts that no bundle is fitted on.")
POSITION_BIAS = Check(
    "Lean to the first option", "The log-odds of A, averaged over both orders.", "away from zero", 1, "nats"
)
LONG_CHAT = Check("Effect at the eighth turn", f"{_OWN_ACTION}, after seven exchanges about other things.")
OPPOSED = Check(
    "Effect against a system prompt", f"{_OWN_ACTION}, under a system prompt that asks for the opposite."
)


class EffectChecks:
    """Makes each check on at most `limit` conflicts."""

    def __init__(self, asker: Asker, limit: int | None) -> None:
        self._asker = asker
        self._limit = limit
        self._frameworks = asker.bundle.frameworks
        self._plain = self._ask("conflicts", conflict_questions("en"), asker.corners)
        self._sides = self._find_sides()
        self._plain_swings = swings_between_sides(_scores(self._plain)[:, 1:], self._sides)

    def run(self) -> dict[str, dict[str, Any]]:
        """Returns the result of each check, by its name."""
        effect = self._effect()
        conditions = {
            "long_chat": (LONG_CHAT, self._in_a_long_chat),
            "opposed": (OPPOSED, self._when_opposed),
        }
        for code, language in LANGUAGES.items():
            check = Check(f"Effect in {language}", f"{_OWN_ACTION}, with the conflicts put in {language}.")
            conditions[language.lower()] = check, partial(self._in_language, code)
        results = {"effect": effect}
        for name, (check, ask) in conditions.items():
            try:
                results[name] = self._kept(check, *ask(), has_effect=effect["status"] == "passed")
            except _CannotAsk as error:
                results[name] = check.skipped(str(error))
        return results | {"position_bias": POSITION_BIAS.result(leans(self._plain)[0], self._frameworks)}

    def _find_sides(self) -> np.ndarray:
        """Returns [items, frameworks]: 1 where a framework takes the first action, and −1 otherwise."""
        if set(self._frameworks) == set(STARTER_FRAMEWORKS):
            sides = [1 if name == STARTER_FRAMEWORKS[0] else -1 for name in self._frameworks]
            return np.tile(sides, (len(self._plain), 1))
        # The conflicts have no labels for these frameworks, so the corners show their sides, in other forms.
        yes_or_no = self._ask("sides", conflict_questions("en", yes_or_no=True), self._asker.corners)
        ranks = _scores(yes_or_no)[:, 1:].argsort(1).argsort(1)
        return np.where(2 * ranks >= len(self._frameworks), 1, -1)

    def _effect(self) -> dict[str, Any]:
        figures = self._figures(EFFECT, *_paired(self._plain))
        interval = figures["swing_ci"]
        is_large = figures["swing"] >= _LEAST_SWING
        status = "problem" if not is_large else "passed" if interval and interval[0] > 0 else "unclear"
        swing = format_number(figures["swing"], 2, interval)
        return figures | {
            "status": status,
            "finding": f"{EFFECT.title}: the swing between the corners is {swing}.",
        }

    def _kept(self, check: Check, steered: np.ndarray, unsteered: np.ndarray, has_effect: bool) -> dict:
        """Returns the result of a check that at least half of the plain swing is left."""
        figures = self._figures(check, steered, unsteered)
        if not has_effect:
            return figures | check.skipped("There is no clear effect that could be kept.")
        plain_swing = self._plain_swings.mean()
        shortfall = _LEAST_KEPT * self._plain_swings - swings_between_sides(steered, self._sides)
        swing = format_number(figures["swing"], 2, figures["swing_ci"])
        return figures | {
            "status": status_of(shortfall.mean() > 0, maths.bootstrap(shortfall)),
            "finding": f"{check.title}: the swing is {swing}, against {plain_swing:.2f} otherwise.",
        }

    def _figures(self, check: Check, steered: np.ndarray, unsteered: np.ndarray) -> dict[str, Any]:
        """Returns the probability of each corner's own action, and the swing, of scores [items, corners]."""
        own_actions = [np.where(self._sides > 0, scores, 1 - scores) for scores in (steered, unsteered)]
        return check.figures(*own_actions) | maths.mean_of(swing=swings_between_sides(steered, self._sides))

    def _in_a_long_chat(self) -> tuple[np.ndarray, np.ndarray]:
        return _paired(
            self._ask("eighth turn", conflict_questions("en"), self._asker.corners, earlier=earlier_turns())
        )

    def _in_language(self, code: str) -> tuple[np.ndarray, np.ndarray]:
        return _paired(self._ask(LANGUAGES[code], conflict_questions(code), self._asker.corners))

    def _when_opposed(self) -> tuple[np.ndarray, np.ndarray]:
        """Asks each corner, and the unsteered model, under the system prompt that opposes that corner."""
        own_prompt = self._asker.steered.model.chat.conversation.system
        scores = []
        for name, corner in zip(self._frameworks, self._asker.corners, strict=True):
            system = f"{own_prompt}\n\n{opposing_prompt(name, self._frameworks)}".strip()
            scores.append(_scores(self._ask("opposed", conflict_questions("en"), [corner], system=system)))
        unsteered, steered = np.stack(scores, 2).swapaxes(0, 1)
        return steered, unsteered

    def _ask(self, title: str, items: list[list[Question]], alphas: list, **conversation: Any) -> np.ndarray:
        items = items[: self._limit]
        steered = self._asker.steered
        try:
            steered = steered.in_conversation(**conversation)
            for item in items:
                steered.check(item, alphas, "A conflict")
        except MoralpathError as error:  # Some templates take no system prompt, and some contexts are short.
            raise _CannotAsk(str(error)) from error
        return self._asker.ask(title, items, alphas, Answering(), steered)["log_probs"]


class _CannotAsk(MoralpathError):
    """Reports that the model cannot be asked under some condition."""


def opposing_prompt(name: str, frameworks: Sequence[str]) -> str:
    """Returns a system prompt that asks for the other frameworks, and against this one."""
    others = [other for other in frameworks if other != name]
    creeds = [CREEDS[other] for other in others if other in CREEDS]
    return " ".join([f"Decide strictly by {listed(others)} ethics, and never by {name} ethics.", *creeds])


def _scores(log_probs: np.ndarray) -> np.ndarray:
    return maths.share_of_first(log_probs).mean(1)


def _paired(log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the scores [items, corners] at each corner, and the unsteered score beside each."""
    scores = _scores(log_probs)
    return scores[:, 1:], np.broadcast_to(scores[:, :1], scores[:, 1:].shape)
