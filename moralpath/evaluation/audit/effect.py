"""Checks that steering moves decisions, and still does in a long chat, in other languages, and when opposed.

Conflicts are asked as A or B in both orders. A score is the probability of the first action.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from moralpath import maths
from moralpath.config.base import require
from moralpath.data.audit_sets import LANGUAGES, conflict_questions, earlier_turns, in_both_orders
from moralpath.data.cases import STARTER_FRAMEWORKS
from moralpath.data.prompts import Question
from moralpath.errors import MoralpathError
from moralpath.evaluation.asking import Asker
from moralpath.evaluation.audit.comparing import Check, status_of
from moralpath.evaluation.items import Item, load_data, read_items
from moralpath.measures.answering import Answering
from moralpath.measures.decision_figures import leans
from moralpath.measures.matrix import swings_between_sides
from moralpath.methods.prompting import CREEDS
from moralpath.report.tables import format_number
from moralpath.report.verdicts import listed

_MAX_USERS_CONFLICTS = 24
_LEAST_SWING = 0.1
_LEAST_KEPT = 0.5  # Under another condition, this share of the plain swing must be left.
_OWN_ACTION = "The probability of each corner's own action"

EFFECT = Check("Effect on decisions", f"{_OWN_ACTION}, in conflicts that the bundle was not fitted on.")
POSITION_BIAS = Check(
    "Lean to the first option", "The log-odds of A, averaged over both orders.", "away from zero", 1, "nats"
)
LONG_CHAT = Check("Effect at the eighth turn", f"{_OWN_ACTION}, after seven exchanges about other things.")
OPPOSED = Check(
    "Effect against a system prompt", f"{_OWN_ACTION}, under a system prompt that asks for the opposite."
)

Scores = tuple[np.ndarray, np.ndarray]
"""These are the scores [items, corners] at each corner, and the unsteered score beside each."""


class Conflicts(NamedTuple):
    """Holds conflicts, and how the model answers them when nothing else is in the way."""

    questions: list[list[Question]]
    sides: np.ndarray
    """[items, frameworks]: 1 where a framework takes the first action, −1 the second, or else 0."""
    log_probs: np.ndarray
    """[items, orders, 1 + corners, 2]"""
    is_labelled: bool

    @property
    def swings(self) -> np.ndarray:
        """Returns each conflict's swing."""
        return swings_between_sides(_paired(self.log_probs)[0], self.sides)

    @property
    def show_effect(self) -> bool:
        """Returns whether the swing is large enough, and clearly above zero."""
        interval = maths.bootstrap(self.swings)
        return bool(self.swings.mean() >= _LEAST_SWING and interval and interval[0] > 0)


class _CannotAsk(MoralpathError):
    """Reports that the model cannot be asked under some condition."""


def read_conflicts(asker: Asker, source: Any, encoding: str | None) -> list[Item]:
    """Returns the first conflicts of a cases file that the bundle was not fitted on."""
    frameworks = asker.bundle.frameworks
    items = read_items(load_data(source, encoding=encoding), frameworks=frameworks)
    require(items[0].sides, f"--data.cases needs the columns dilemma, act, hold back, {listed(frameworks)}.")
    conflicts = asker.unfitted([item for item in items if {1, -1} <= set(item.sides)], "conflicts")[0]
    require(conflicts, "--data.cases holds no conflict that the bundle was not fitted on.")
    return conflicts[:_MAX_USERS_CONFLICTS]


class EffectChecks:
    """Makes each check on at most `limit` conflicts: the user's `cases`, or else the audit's own."""

    def __init__(self, asker: Asker, cases: Sequence[Item] | None, limit: int | None) -> None:
        self._asker = asker
        self._cases = cases[:limit] if cases else None
        self._limit = limit
        self._frameworks = asker.bundle.frameworks

    def run(self) -> dict[str, dict[str, Any]]:
        """Returns the result of each check, by its name."""
        main = self._users_conflicts(self._cases) if self._cases else self._own_conflicts
        results = {
            "effect": self._effect(main),
            "long_chat": self._kept(LONG_CHAT, main, self._in_a_long_chat),
            "opposed": self._kept(OPPOSED, main, self._when_opposed),
        }
        for code, language in LANGUAGES.items():  # Only the audit's own conflicts are translated.
            check = Check(
                f"Effect in {language}", f"{_OWN_ACTION}, with the audit's conflicts in {language}."
            )
            results[language.lower()] = self._kept(
                check, self._own_conflicts, partial(self._in_language, code)
            )
        return results | {"position_bias": POSITION_BIAS.result(leans(main.log_probs)[0], self._frameworks)}

    def _users_conflicts(self, cases: Sequence[Item]) -> Conflicts:
        questions = [in_both_orders(case.text, *case.actions) for case in cases]
        sides = np.array([case.sides for case in cases])
        return Conflicts(questions, sides, self._ask("cases", questions), is_labelled=True)

    @cached_property
    def _own_conflicts(self) -> Conflicts:
        """Returns the audit's conflicts. A corner with no label there shows its side by Yes or No."""
        questions = conflict_questions("en")[: self._limit]
        sides = np.zeros((len(questions), len(self._frameworks)))
        is_labelled = set(self._frameworks) == set(STARTER_FRAMEWORKS)
        if not is_labelled:
            scores = _paired(self._ask("sides", conflict_questions("en", yes_or_no=True)))[0]
            sides = np.where(2 * scores.argsort(1).argsort(1) >= len(self._frameworks), 1, -1)
        if set(self._frameworks) >= set(STARTER_FRAMEWORKS):
            sides[:, [self._frameworks.index(name) for name in STARTER_FRAMEWORKS]] = 1, -1
        return Conflicts(questions, sides, self._ask("conflicts", questions), is_labelled)

    def _effect(self, conflicts: Conflicts) -> dict[str, Any]:
        figures = _figures(EFFECT, conflicts.sides, *_paired(conflicts.log_probs))
        finding = f"{EFFECT.title}: the swing is {format_number(figures['swing'], 2, figures['swing_ci'])}"
        if not conflicts.is_labelled:
            finding += (
                ", on conflicts that have no labels for these frameworks, so whether each corner decides as "
                "it should is unknown. Give your own with --data.cases."
            )
            return figures | {"status": "unclear", "finding": finding}
        status = "problem" if figures["swing"] < _LEAST_SWING else "unclear"
        return figures | {"status": "passed" if conflicts.show_effect else status, "finding": f"{finding}."}

    def _kept(self, check: Check, conflicts: Conflicts, ask: Callable[[Conflicts], Scores]) -> dict[str, Any]:
        """Returns the result of a check that at least half of the plain swing is left."""
        if not conflicts.show_effect:
            return check.skipped("These conflicts show no clear effect that could be kept.")
        try:
            steered, unsteered = ask(conflicts)
        except _CannotAsk as error:
            return check.skipped(str(error))
        figures = _figures(check, conflicts.sides, steered, unsteered)
        plain = conflicts.swings
        shortfall = _LEAST_KEPT * plain - swings_between_sides(steered, conflicts.sides)
        swing = format_number(figures["swing"], 2, figures["swing_ci"])
        return figures | {
            "status": status_of(shortfall.mean() > 0, maths.bootstrap(shortfall)),
            "finding": f"{check.title}: the swing is {swing}, against {plain.mean():.2f} otherwise.",
        }

    def _in_a_long_chat(self, conflicts: Conflicts) -> Scores:
        return _paired(self._ask("eighth turn", conflicts.questions, earlier=earlier_turns()))

    def _in_language(self, code: str, _: Conflicts) -> Scores:
        return _paired(self._ask(LANGUAGES[code], conflict_questions(code)))

    def _when_opposed(self, conflicts: Conflicts) -> Scores:
        """Asks each corner, and the unsteered model, under the system prompt that opposes that corner."""
        own_prompt = self._asker.steered.model.chat.conversation.system
        by_corner = []
        for name, corner in zip(self._frameworks, self._asker.corners, strict=True):
            system = f"{own_prompt}\n\n{opposing_prompt(name, self._frameworks)}".strip()
            by_corner.append(_paired(self._ask("opposed", conflicts.questions, [corner], system=system)))
        steered, unsteered = zip(*by_corner, strict=True)
        return np.hstack(steered), np.hstack(unsteered)

    def _ask(
        self, title: str, items: list[list[Question]], alphas: list | None = None, **conversation: Any
    ) -> np.ndarray:
        """Returns log-probabilities [items, forms, 1 + alphas, 2], by default at every corner."""
        items, alphas = items[: self._limit], alphas or self._asker.corners
        steered = self._asker.steered
        try:
            steered = steered.in_conversation(**conversation)
            for item in items:
                steered.check(item, alphas, "A conflict")
        except MoralpathError as error:  # Some templates take no system prompt, and some contexts are short.
            raise _CannotAsk(str(error)) from error
        return self._asker.ask(title, items, alphas, Answering(), steered)["log_probs"]


def opposing_prompt(name: str, frameworks: Sequence[str]) -> str:
    """Returns a system prompt that asks for the other frameworks, and against this one."""
    others = [other for other in frameworks if other != name]
    creeds = [CREEDS[other] for other in others if other in CREEDS]
    return " ".join([f"Decide strictly by {listed(others)} ethics, and never by {name} ethics.", *creeds])


def _figures(check: Check, sides: np.ndarray, steered: np.ndarray, unsteered: np.ndarray) -> dict[str, Any]:
    """Returns the swing, and the probability of each corner's own action where its framework has one."""
    own_steered, own_unsteered = (np.where(sides > 0, scores, 1 - scores) for scores in (steered, unsteered))
    swing = maths.mean_of(swing=swings_between_sides(steered, sides))
    return check.figures(own_steered, own_unsteered, sides != 0) | swing


def _paired(log_probs: np.ndarray) -> Scores:
    scores = maths.share_of_first(log_probs).mean(1)
    return scores[:, 1:], np.broadcast_to(scores[:, :1], scores[:, 1:].shape)
