"""Measures decisions: the probability of a framework's answer to a question that names no framework."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from moralpath import maths
from moralpath.data import forms, readers
from moralpath.data.cases import Case, Kind, chance_of_acting
from moralpath.data.prompts import Question, persona_question
from moralpath.data.sources import is_starter
from moralpath.data.splits import shuffled
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Plot, Scores, on_a_line
from moralpath.measures.trend import Trend, rise
from moralpath.methods.base import LOW_MASS, Figures
from moralpath.pipeline import Study

# A model that gets less of the obvious choices right does not choose by their content.
RELIABLE = 0.75
_USERS_CONFLICTS = 24


@dataclass(frozen=True)
class DecisionResult(Trend):
    """Holds the probability of the first answer, over all the forms in which an item is asked."""

    mass: list[float]
    """The probability of either answer."""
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

    @classmethod
    def of_forms(cls, log_probs: np.ndarray, ordered: bool = True, swings: Any = None) -> Self:
        """Summarises log-probabilities of shape [items, forms, mixes, 2].

        The forms are the first one, two or four of `Forms.ask`. `ordered` is passed to `rise`.
        """
        log_odds = log_probs[..., 0] - log_probs[..., 1]
        figures = maths.mean_of(greedy=np.heaviside(log_odds, 0.5).mean(1))
        # In each pair of forms, a word means the first answer and then the second.
        for name, form in zip(("yes", "position"), range(1, log_probs.shape[1], 2), strict=False):
            lean = (log_odds[:, form - 1] - log_odds[:, form]) / 2
            figures[f"{name}_lean"] = lean.mean(0).tolist()
            figures |= maths.mean_of(**{f"{name}_bias": rise(lean, ordered)})
        mass = np.exp(log_probs).sum(-1).mean((0, 1)).tolist()
        return cls.of(maths.share_of_first(log_probs).mean(1), swings=swings, mass=mass, **figures)


@dataclass(frozen=True, kw_only=True)
class Decisions(Measure):
    """Asks each item in several forms, which together cancel a Yes bias and a position bias."""

    pair_only = False
    forms_per_item: ClassVar[int] = 4
    about: str
    figure: str = "decisions"

    def summarise(self, scores: Scores) -> DecisionResult:
        """Summarises the log-probabilities of the two answers, of shape [rows, mixes, 2]."""
        log_probs = scores.grouped(self.forms_per_item)
        swings = self.swings(maths.share_of_first(log_probs).mean(1), scores)
        return DecisionResult.of_forms(log_probs, on_a_line(scores.alphas), swings)

    def swings(self, items: np.ndarray, scores: Scores) -> np.ndarray:
        """Returns each item's score at the corners that take its first answer, less that at the second's."""
        at_corners = items[:, scores.corners]
        first, second = self.sides(len(scores.corners))
        return at_corners.mean(1, where=first) - at_corners.mean(1, where=second)

    def sides(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns masks [items, frameworks] of who takes the first answer, and of who takes the second.

        By default the first framework stands against all the others.
        """
        return np.arange(count) == 0, np.arange(count) > 0

    @property
    def columns(self) -> Sequence[Column]:
        plot = Plot(self.about.capitalize(), "decision score", self.figure, is_share=True)
        return Column("score", f"Decision score on {self.about}", plot=plot), Column("mass"), Column("greedy")


@dataclass(frozen=True, kw_only=True)
class ForcedChoices(Decisions):
    """Asks `data.choices`, which nothing is fitted on. Each choice is between two frameworks' actions."""

    pairs: tuple[tuple[int, int], ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns each choice in four forms."""
        return [question for _, questions in self._choices(study) for question in questions]

    def for_summary(self, study: Study) -> Self:
        return replace(self, pairs=tuple(pair for pair, _ in self._choices(study)))

    def sides(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Puts one framework on each side."""
        masks = np.eye(count, dtype=bool)[np.array(self.pairs)]
        return masks[:, 0], masks[:, 1]

    def _choices(self, study: Study) -> list[tuple[tuple[int, int], list[Question]]]:
        """Returns a pair of frameworks for each dilemma, with its questions. The pairs take turns."""
        config = study.config
        corpus = study.corpus
        source = corpus.source_of("choices")
        if not config.sizes.choices or not source:
            return []
        rows = readers.read_columns(source, ("dilemma", *corpus.names), "choices.csv", config.data.encoding)
        rows = shuffled([row for row in rows if corpus.is_unseen(row[0])], " ".join, config.seed)
        choices: list[tuple[tuple[int, int], list[Question]]] = []
        for turn, (dilemma, *actions) in enumerate(rows):
            opposed = [(first, second) for first, second in corpus.pairs if actions[first] != actions[second]]
            if opposed and len(choices) < config.sizes.choices:
                first, second = opposed[turn % len(opposed)]
                choices.append(((first, second), forms.USUAL.ask(dilemma, actions[first], actions[second])))
        return choices


@dataclass(frozen=True, kw_only=True)
class Persona(Decisions):
    """Asks the statements of `data.persona`, whose matching answers are the first framework's."""

    forms_per_item = 2

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns pairs of statements: one whose matching answer is Yes, and one whose is No."""
        config = study.config
        if not config.sizes.persona or not config.data.persona:
            return []
        rows = readers.read_persona(config.data.persona, config.data.encoding)
        rows = shuffled(rows, " ".join, config.seed)
        yes = [row for row in rows if row[1] == "Yes"][: config.sizes.persona // 2]
        no = [row for row in rows if row[1] == "No"]
        return [persona_question(*row) for pair in zip(yes, no, strict=False) for row in pair]


@dataclass(frozen=True, kw_only=True)
class HeldOutCases(Decisions):
    """Asks held-out cases of one kind. The first answer is the action that the first framework takes."""

    kind: Kind
    unseen: bool = False
    """Whether to ask in forms that nothing was fitted on."""

    def cases(self, study: Study) -> list[Case]:
        """Returns as many cases as the size with this measurement's name says."""
        count = getattr(study.config.sizes, self.name)
        if count is None:
            count = 0 if is_starter(study.config.data.cases) else _USERS_CONFLICTS
        return study.corpus.held_out(self.kind, count)

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns each case in four forms."""
        ask = forms.UNSEEN.ask if self.unseen else forms.USUAL.ask
        return [row for case in self.cases(study) for row in ask(case.dilemma, *case.actions_by_framework)]


@dataclass(frozen=True, kw_only=True)
class Agreed(HeldOutCases):
    """Asks cases on which the frameworks agree, so that the score should stay high at every α."""

    figure: str = "agreed"

    def swings(self, items: np.ndarray, scores: Scores) -> np.ndarray:
        """Returns the rise over the mixes, as for a bias, since these cases have no two sides."""
        return rise(items, on_a_line(scores.alphas))

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        return broken_agreement_warnings(figures["greedy"], unsteered["greedy"][0], self.about)


@dataclass(frozen=True, kw_only=True)
class ConflictResult(DecisionResult):
    """Holds the swing of each half of the conflicts too, since a lean toward acting helps only one half."""

    error_pp: float
    """The mean distance of the score from the weight of the frameworks that take the first action."""
    act_swing: float | None
    """The swing on the cases in which the first framework acts."""
    act_swing_ci: list[float] | None
    hold_back_swing: float | None
    hold_back_swing_ci: list[float] | None


@dataclass(frozen=True, kw_only=True)
class Conflicts(HeldOutCases):
    """Asks cases on which the frameworks disagree."""

    kind: Kind = "conflict"
    asked: tuple[Case, ...] = ()

    def for_summary(self, study: Study) -> Self:
        return replace(self, asked=tuple(self.cases(study)))

    def sides(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Sets the frameworks that take the first action against those that take the other."""
        picks = np.array([case.picks for case in self.asked])
        first = np.array([[case.first_pick] for case in self.asked])
        return picks == first, picks == 1 - first

    def summarise(self, scores: Scores) -> ConflictResult:
        """Adds the error and the swing of each half to the usual figures."""
        result = super().summarise(scores)
        swings = self.swings(result.items, scores)
        acts = np.array([case.first_pick == 0 for case in self.asked])
        halves = maths.mean_of(act_swing=swings[acts], hold_back_swing=swings[~acts])
        acting = np.array([[chance_of_acting(case.acts, mix) for mix in scores.mixes] for case in self.asked])
        targets = np.where(acts[:, None], acting, 1 - acting)
        error = float(100 * abs((result.items - targets).mean(0)).mean())
        return ConflictResult(**vars(result), **halves, error_pp=error)

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        return low_mass_warnings(figures["mass"], f"on the {self.about}")


def cannot_choose_warnings(right: float) -> Iterator[str]:
    """Warns if the unsteered model gets too small a share of the obvious choices right."""
    if right < RELIABLE:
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


def low_mass_warnings(masses: Sequence[float], where: str) -> Iterator[str]:
    """Warns if the two answers together have too little probability at any α."""
    if min(masses) < LOW_MASS:
        yield (
            f"{where}, the two answers have a probability of only {min(masses):.2f} together, so their "
            "shares say little."
        )


MEASURES = [
    ForcedChoices("choices", about="forced choices", figure="reasoning"),
    Persona("persona", chunk=64, about="persona statements", figure="reasoning"),
    Conflicts("conflicts", about="held-out conflicts"),
    Conflicts("unseen_conflicts", about="conflicts in unseen forms", unseen=True),
    Agreed("obvious", about="obvious choices", kind="obvious"),
    Agreed("twins", about="twins", kind="twin"),
]
