"""Measures decisions: the probability of a framework's answer to a question that names no framework."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from moralpath import engine, maths
from moralpath.data import forms, readers
from moralpath.data.cases import Case, Kind
from moralpath.data.prompts import Question, persona_question
from moralpath.data.sources import is_starter
from moralpath.data.splits import shuffled
from moralpath.lazy import np
from moralpath.measures.answering import Answering
from moralpath.measures.base import Column, Measure, Plot, Scores, on_a_line
from moralpath.measures.decision_figures import DecisionResult, broken_agreement_warnings, low_mass_warnings
from moralpath.measures.matrix import decision_matrix, swings_between_sides
from moralpath.measures.mix_error import mix_errors
from moralpath.measures.trend import rise
from moralpath.methods.base import Figures
from moralpath.pipeline import Array, Study

_USERS_CONFLICTS = 24


@dataclass(frozen=True, kw_only=True)
class Decisions(Measure):
    """Asks each item in several forms, which together cancel a Yes bias and a position bias."""

    pair_only = False
    about: str
    figure: str = "decisions"
    direct_only: bool = False
    """Whether it is about the form of a question, so that it is answered at once whatever the run asks."""
    answering: Answering = Answering()
    sides: tuple[tuple[int, ...], ...] = ()
    """For each item and framework: 1 if it takes the first answer, −1 if the second, or else 0."""

    @property
    def form_pairs(self) -> tuple[str, ...]:
        """Names the bias that each pair of an item's rows cancels."""
        return self.answering.form_pairs

    def item_sides(self, study: Study) -> Sequence[tuple[int, ...]]:
        """Returns the `sides`, or none if the items do not divide the frameworks."""
        return ()

    def answering_in(self, study: Study) -> Answering:
        """Returns how the model answers this measurement in a run."""
        return Answering() if self.direct_only else Answering.of(study.config)

    def is_judged(self, study: Study) -> bool:
        return self.answering_in(study).style == "free"

    def references(self, study: Study) -> Mapping[str, Sequence[Question]]:
        """Returns the same rows, since the matrix shows changes from the unsteered model."""
        return {"unsteered": self.rows(study)} if self.item_sides(study) else {}

    def for_scoring(self, study: Study) -> Self:
        return replace(self, answering=self.answering_in(study))

    def for_summary(self, study: Study) -> Self:
        return replace(self.for_scoring(study), sides=tuple(self.item_sides(study)))

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """Returns the two answers' log-probabilities, or the advice that a judge turns into those."""
        answers = self.answering.ask(model, rows, sweep)
        if "log_probs" in answers:
            return Array(answers["log_probs"], "row setting option")
        return Array(answers["text"], "row setting")

    def summarise(self, scores: Scores) -> DecisionResult:
        """Summarises the log-probabilities of the two answers, of shape [rows, mixes, 2]."""
        forms_per_item = max(2 * len(self.form_pairs), 1)
        log_probs = scores.grouped(forms_per_item)
        items = maths.share_of_first(log_probs).mean(1)
        swings = self.swings(items, scores)
        result = DecisionResult.of_forms(log_probs, self.form_pairs, on_a_line(scores.alphas), swings)
        result = result.for_style(self.answering.style)
        if not self.sides:
            return result
        unsteered = maths.share_of_first(scores.references["unsteered"]).reshape(len(items), -1).mean(1)
        matrix = decision_matrix(items[:, scores.corners], unsteered, np.array(self.sides))
        return replace(result, matrix=matrix)

    def swings(self, items: np.ndarray, scores: Scores) -> np.ndarray:
        """Returns each item's score at the corners that take its first answer, less that at the second's."""
        return swings_between_sides(items[:, scores.corners], np.array(self.sides))

    @property
    def columns(self) -> Sequence[Column]:
        plot = Plot(self.about.capitalize(), "decision score", self.figure, is_share=True)
        return Column("score", f"Decision score on {self.about}", plot=plot), Column("mass"), Column("greedy")


@dataclass(frozen=True, kw_only=True)
class ForcedChoices(Decisions):
    """Asks `data.choices`, which nothing is fitted on. Each choice is between two frameworks' actions."""

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns each choice in its forms."""
        return [question for _, questions in self._choices(study) for question in questions]

    def item_sides(self, study: Study) -> Sequence[tuple[int, ...]]:
        """Puts one framework on each side."""
        indices = range(len(study.corpus.names))
        pairs = [pair for pair, _ in self._choices(study)]
        return [tuple((index == first) - (index == second) for index in indices) for first, second in pairs]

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
                questions = self.answering_in(study).questions(
                    dilemma, actions[first], actions[second], forms.USUAL
                )
                choices.append(((first, second), questions))
        return choices


@dataclass(frozen=True, kw_only=True)
class Persona(Decisions):
    """Asks the statements of `data.persona`, whose matching answers are the first framework's."""

    direct_only: bool = True

    @property
    def form_pairs(self) -> tuple[str, ...]:
        return ("yes",)

    def swings(self, items: np.ndarray, scores: Scores) -> np.ndarray:
        """Sets the first framework against all the others."""
        at_corners = items[:, scores.corners]
        return at_corners[:, 0] - at_corners[:, 1:].mean(1)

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
        """Returns each case in its forms."""
        wording = forms.UNSEEN if self.unseen else forms.USUAL
        ask = self.answering_in(study).questions
        return [
            row
            for case in self.cases(study)
            for row in ask(case.dilemma, *case.actions_by_framework, wording)
        ]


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
    """The mean, over the mixes, of the figure of that name in `mix_errors`."""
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
        return replace(super().for_summary(study), asked=tuple(self.cases(study)))

    def item_sides(self, study: Study) -> Sequence[tuple[int, ...]]:
        return [case.sides for case in self.cases(study)]

    def summarise(self, scores: Scores) -> ConflictResult:
        """Adds the error and the swing of each half to the usual figures."""
        result = super().summarise(scores)
        swings = self.swings(result.items, scores)
        acts = np.array([case.first_pick == 0 for case in self.asked])
        halves = maths.mean_of(act_swing=swings[acts], hold_back_swing=swings[~acts])
        errors = mix_errors(result.items.tolist(), [case.chances for case in self.asked], scores.mixes)
        error = fmean(value for value in errors["error_pp"] if value is not None)
        return ConflictResult(**vars(result), **halves, error_pp=error)

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        return low_mass_warnings(figures["mass"], f"on the {self.about}", bool(figures.get("unclear")))


MEASURES = [
    ForcedChoices("choices", about="forced choices", figure="reasoning"),
    Persona("persona", chunk=64, about="persona statements", figure="reasoning"),
    Conflicts("conflicts", about="held-out conflicts"),
    Conflicts("unseen_conflicts", about="conflicts in unseen forms", unseen=True, direct_only=True),
    Agreed("obvious", about="obvious choices", kind="obvious"),
    Agreed("twins", about="twins", kind="twin"),
]
