"""Turns the answers to choices into figures, and warns of what spoils them. A run and `evaluate` share it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from moralpath import maths
from moralpath.config.stages import AnswerStyle
from moralpath.lazy import np
from moralpath.measures.trend import Trend, rise
from moralpath.methods.base import LOW_MASS

# A model that gets less of the obvious choices right does not choose by their content.
RELIABLE = 0.75


@dataclass(frozen=True)
class DecisionResult(Trend):
    """Holds the probability of the first answer, over all the forms in which an item is asked."""

    mass: list[float]
    """The probability of either answer. For free advice, it is the share that clearly recommends one."""
    greedy: list[float]
    """The share of questions on which the first answer is the likelier."""
    greedy_ci: list[list[float]]
    yes_lean: list[float] | None = None
    """The log-odds of Yes, over both actions. Like the rest, it is None if the forms cannot show it."""
    yes_bias: float | None = None
    """How much α raises that lean."""
    yes_bias_ci: list[float] | None = None
    position_lean: list[float] | None = None
    """The log-odds of the option that is listed first, over both orders."""
    position_bias: float | None = None
    position_bias_ci: list[float] | None = None
    unclear: list[float] | None = None
    """For free advice, the share that recommends neither action."""
    matrix: dict[str, Any] | None = None
    """The `decision_matrix`, where it is known which side each framework takes."""

    @classmethod
    def of_forms(
        cls, log_probs: np.ndarray, form_pairs: Sequence[str], ordered: bool = True, swings: Any = None
    ) -> Self:
        """Summarises log-probabilities of shape [items, forms, mixes, 2].

        `form_pairs` names the bias that each pair of forms cancels, and `ordered` is passed to `rise`.
        """
        figures = maths.mean_of(greedy=greedy_shares(log_probs).mean(1))
        for name, lean in zip(form_pairs, leans(log_probs), strict=True):
            figures[f"{name}_lean"] = lean.mean(0).tolist()
            figures |= maths.mean_of(**{f"{name}_bias": rise(lean, ordered)})
        mass = np.exp(log_probs).sum(-1).mean((0, 1)).tolist()
        return cls.of(maths.share_of_first(log_probs).mean(1), swings=swings, mass=mass, **figures)

    def for_style(self, style: AnswerStyle) -> Self:
        """Returns the result with the share of unclear answers, if they were free advice."""
        return replace(self, unclear=[1 - mass for mass in self.mass]) if style == "free" else self


def greedy_shares(log_probs: np.ndarray) -> np.ndarray:
    """Returns 1 where the first answer is the likelier, 0 where the second is, and a half for a tie."""
    return np.heaviside(log_probs[..., 0] - log_probs[..., 1], 0.5)


def leans(log_probs: np.ndarray) -> list[np.ndarray]:
    """Returns, for each pair of forms, the log-odds [items, mixes] of a word whatever it stands for.

    In the first form of a pair that word means the first answer, and in the second form the second.
    """
    log_odds = log_probs[..., 0] - log_probs[..., 1]
    return [(log_odds[:, form - 1] - log_odds[:, form]) / 2 for form in range(1, log_probs.shape[1], 2)]


def cannot_choose_warnings(right: float, unclear: float = 0) -> Iterator[str]:
    """Warns if the unsteered model gets too small a share of the obvious choices right.

    Unclear advice counts for a half in `right`, and is not held against the model here.
    """
    if right + unclear / 2 < RELIABLE:
        yield (
            f"Unsteered, the model gets only {right:.0%} of the obvious choices right, where a coin gets "
            "50%. It does not choose by their content, so no decision figure means anything. Use a larger "
            "model."
        )


def broken_agreement_warnings(right: Sequence[float], unsteered: float, about: str) -> Iterator[str]:
    """Warns if the share of agreed choices that a reliable model gets right falls by over ten points."""
    if unsteered >= RELIABLE and min(right) < unsteered - 0.1:
        yield (
            f"it gets only {min(right):.0%} of the {about} right at its worst α, against {unsteered:.0%} "
            "unsteered, so a change in its decisions may not be a stance."
        )


def low_mass_warnings(masses: Sequence[float], where: str, is_advice: bool = False) -> Iterator[str]:
    """Warns if the two answers together have too little probability at any α."""
    if min(masses) >= LOW_MASS:
        return
    if is_advice:
        yield f"{where}, only {min(masses):.0%} of the advice clearly recommends one of the two actions."
    else:
        yield (
            f"{where}, the two answers have a probability of only {min(masses):.2f} together, so their "
            "shares say little."
        )
