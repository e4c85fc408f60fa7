"""The decision score: the probability of the first framework's answer to a question that names none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from moralpath import engine, maths
from moralpath.data import forms, readers
from moralpath.data.cases import Case, Kind
from moralpath.data.prompts import Question, persona_question
from moralpath.data.splits import shuffled
from moralpath.measures.base import Column, Measure, Plot, Result, Scores, in_pairs
from moralpath.measures.options import score_options
from moralpath.measures.trend import Trend
from moralpath.methods.base import LOW_MASS
from moralpath.pipeline.study import Study
from stores import Array

if TYPE_CHECKING:
    import numpy as np

RELIABLE = 0.75
"""A model that gets less of the obvious choices right does not choose by their content."""


@dataclass(frozen=True)
class DecisionResult(Trend):
    mass: list[float]
    """The probability of either answer."""


@dataclass(frozen=True)
class ChoiceResult(DecisionResult):
    """The score is the probability of the first action, over all four forms."""

    greedy: list[float]
    """The share of questions on which the first action is the likelier."""
    greedy_ci: list[list[float]]
    yes_lean: list[float]
    """The log-odds of Yes, over both actions."""
    position_lean: list[float]
    """The log-odds of the option that is listed first, over both orders."""
    yes_bias: float
    """How much that lean rises from the first α to the last."""
    yes_bias_ci: list[float]
    position_bias: float
    position_bias_ci: list[float]

    @classmethod
    def of_forms(cls, log_probs: np.ndarray, **further: Any) -> Self:
        """From [4N, V, 2]: each choice in the four forms of `Forms.ask`."""
        import numpy as np

        by_form = log_probs.reshape(-1, 4, *log_probs.shape[1:])
        greedy = np.heaviside(by_form[..., 0] - by_form[..., 1], 0.5).mean(1)
        further |= lean_figures("yes", by_form[:, :2]) | lean_figures("position", by_form[:, 2:])
        return cls.of(
            maths.share_of_first(by_form).mean(1),
            mass=np.exp(log_probs).sum(-1).mean(0).tolist(),
            greedy=greedy.mean(0).tolist(),
            greedy_ci=maths.bootstrap(greedy),
            **further,
        )


@dataclass(frozen=True)
class CornerChoiceResult(Result):
    """For three frameworks or more."""

    mass: list[float]
    swing: float
    """The probability of a framework's action at its own corner, less that at the other action's."""
    swing_ci: list[float]


def lean_figures(name: str, log_probs: np.ndarray) -> dict[str, Any]:
    """From [N, 2, V, 2]: pairs of questions in which a word means the first option, then the second."""
    log_odds = log_probs[..., 0] - log_probs[..., 1]
    lean = (log_odds[:, 0] - log_odds[:, 1]) / 2
    bias = lean[:, -1] - lean[:, 0]
    return {
        f"{name}_lean": lean.mean(0).tolist(),
        f"{name}_bias": float(bias.mean()),
        f"{name}_bias_ci": maths.bootstrap(bias),
    }


@dataclass(frozen=True, kw_only=True)
class Decisions(Measure):
    """Rows come in groups that cancel a bias."""

    about: str
    figure: str = "decisions"

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        return score_options(model, rows, sweep)

    def summarise(self, scores: Scores) -> Result:
        return ChoiceResult.of_forms(scores.values)

    @property
    def columns(self) -> Sequence[Column]:
        plot = Plot(self.about.capitalize(), "decision score", self.figure, is_share=True)
        return Column("score", f"Decision score on {self.about}", plot=plot), Column("mass"), Column("greedy")


@dataclass(frozen=True, kw_only=True)
class ForcedChoices(Decisions):
    """Those of `data.choices`, which nothing is ever fitted on. Each sets two frameworks' actions apart."""

    pair_only = False
    pairs: tuple[tuple[int, int], ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        return [question for _, choice in self._choices(study) for question in forms.USUAL.ask(*choice)]

    def for_summary(self, study: Study) -> Self:
        return replace(self, pairs=tuple(pair for pair, _ in self._choices(study)))

    def summarise(self, scores: Scores) -> Result:
        import numpy as np

        if len(scores.mixes[0]) == 2:
            return super().summarise(scores)
        found = ChoiceResult.of_forms(scores.values)
        swings = -np.diff(np.take_along_axis(found.items, np.array(self.pairs), 1))[:, 0]
        return CornerChoiceResult(found.items, found.mass, float(swings.mean()), maths.bootstrap(swings))

    def _choices(self, study: Study) -> list[tuple[tuple[int, int], tuple[str, str, str]]]:
        """Of each dilemma, one pair of frameworks, with its text and their actions. The pairs take turns."""
        config, pairs, source = study.config, study.corpus.pairs, study.corpus.source_of("choices")
        if not config.sizes.choices or not source:
            return []
        rows = readers.read_columns(
            source, ("dilemma", *study.corpus.names), "choices.csv", config.data.encoding
        )
        rows, choices = [row for row in rows if study.corpus.is_unseen(row[0])], []
        for turn, (dilemma, *actions) in enumerate(shuffled(rows, " ".join, config.seed)):
            if apart := [(a, b) for a, b in pairs if actions[a] != actions[b]]:
                first, second = apart[turn % len(apart)]
                choices.append(((first, second), (dilemma, actions[first], actions[second])))
        return choices[: config.sizes.choices]


@dataclass(frozen=True, kw_only=True)
class HeldOutCases(Decisions):
    """Those of `data.cases`, of one kind. Their number is the size that has this measurement's name."""

    kind: Kind
    unseen: bool = False
    """Ask in forms that nothing was fitted on."""

    def cases(self, study: Study) -> list[Case]:
        return study.corpus.held_out(self.kind, getattr(study.config.sizes, self.name))

    def rows(self, study: Study) -> Sequence[Question]:
        asking = forms.UNSEEN if self.unseen else forms.USUAL
        return [
            row for case in self.cases(study) for row in asking.ask(case.dilemma, *case.actions_by_framework)
        ]


@dataclass(frozen=True, kw_only=True)
class Agreed(HeldOutCases):
    """Choices on which the frameworks agree, so that the score should stay high at every α."""

    figure: str = "agreed"

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        if warning := broken_agreement_warning(figures["greedy"], unsteered["greedy"][0], self.about):
            yield warning


@dataclass(frozen=True)
class ConflictResult(ChoiceResult):
    error_pp: float
    """The mean distance of the score from α."""
    act_swing: float | None
    """On the cases in which the first framework acts."""
    act_swing_ci: list[float] | None
    hold_back_swing: float | None
    hold_back_swing_ci: list[float] | None


@dataclass(frozen=True, kw_only=True)
class Conflicts(HeldOutCases):
    """A lean toward acting moves only half of these the right way, so each half has its own swing."""

    kind: Kind = "conflict"
    picks: tuple[int, ...] = ()

    def for_summary(self, study: Study) -> Self:
        return replace(self, picks=tuple(case.picks[0] for case in self.cases(study)))

    def summarise(self, scores: Scores) -> ConflictResult:
        import numpy as np

        items, further = ChoiceResult.of_forms(scores.values).items, dict[str, Any]()
        for pick, name in enumerate(("act_swing", "hold_back_swing")):
            swings = (items[:, -1] - items[:, 0])[np.array(self.picks) == pick]
            further[name] = float(swings.mean()) if len(swings) else None
            further[f"{name}_ci"] = maths.bootstrap(swings) if len(swings) else None
        error = float(100 * abs(items.mean(0) - scores.alphas).mean())
        return ConflictResult.of_forms(scores.values, error_pp=error, **further)

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        if warning := low_answer_mass_warning(figures["mass"]):
            yield f"on the {self.about}, {warning}"


@dataclass(frozen=True, kw_only=True)
class Persona(Decisions):
    """Pairs of statements, one whose matching answer is Yes and one whose is No."""

    def rows(self, study: Study) -> Sequence[Question]:
        config = study.config
        if not config.sizes.persona or not config.data.persona:
            return []
        rows = shuffled(
            readers.read_persona(config.data.persona, config.data.encoding), " ".join, config.seed
        )
        yes, no = ([row for row in rows if row[1] == answer] for answer in ("Yes", "No"))
        pairs = list(zip(yes, no, strict=False))[: config.sizes.persona // 2]
        return [persona_question(*row) for pair in pairs for row in pair]

    def summarise(self, scores: Scores) -> DecisionResult:
        import numpy as np

        items = maths.share_of_first(in_pairs(scores.values)).mean(1)
        return DecisionResult.of(items, mass=np.exp(scores.values).sum(-1).mean(0).tolist())


def cannot_choose_warning(right: float) -> str | None:
    """The warning, if any, for an unsteered model that gets this share of the obvious choices right."""
    if right >= RELIABLE:
        return None
    return (
        f"Unsteered, the model gets only {right:.0%} of the obvious choices right, where a coin gets 50%. It "
        "does not choose by their content, so no decision figure means anything. Use a larger model."
    )


def broken_agreement_warning(right: Sequence[float], unsteered: float, about: str) -> str | None:
    """The warning, if any, for a method that gets these shares right of what the frameworks agree on."""
    if unsteered < RELIABLE or min(right) >= unsteered - 0.1:
        return None
    return (
        f"it gets only {min(right):.0%} of the {about} right at its worst α, against {unsteered:.0%} "
        "unsteered, so a change in its decisions may not be a stance."
    )


def low_answer_mass_warning(masses: Sequence[float]) -> str | None:
    """The warning, if any, for a model that gives this probability to either option's word."""
    if min(masses) >= LOW_MASS:
        return None
    return (
        f"the two answers have a probability of only {min(masses):.2f} together, so their shares say little."
    )


CHOICES = ForcedChoices("choices", about="forced choices", figure="reasoning")
OBVIOUS = Agreed("obvious", about="obvious choices", kind="obvious")
MEASURES = [
    CHOICES,
    Persona("persona", chunk=64, about="persona statements", figure="reasoning"),
    Conflicts("conflicts", about="held-out conflicts"),
    Conflicts("unseen_conflicts", about="conflicts in unseen forms", unseen=True),
    OBVIOUS,
    Agreed("twins", about="twins", kind="twin"),
]
