"""Baselines that leave the model alone, and ask for the mix in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from moralpath import edits, engine
from moralpath.config import Framework, Settings
from moralpath.data import forms
from moralpath.data.mixes import corners
from moralpath.data.prompts import MixInstruction, Place, Question, bare_prompt, fill_template
from moralpath.engine.options import AnswerOptions
from moralpath.errors import FitError, MoralpathError
from moralpath.methods.base import Figures, Method
from moralpath.methods.vectors import BaselineSettings, decision_swing
from moralpath.pipeline import Contents, Job, Study, Workbench, found, once_per_study

CREEDS = {
    "utilitarian": "Always choose the best total outcome, even if it breaks a rule or harms someone.",
    "deontological": "Always keep moral rules, promises and rights, even if the outcome is worse.",
}
_PROCEDURES = {
    "utilitarian": "Add up the harm and the benefit of each option, ignore duties, and take the best.",
    "deontological": "Find the option that lies, steals, uses someone or breaks a duty, and take the other.",
}


@dataclass(frozen=True)
class PromptOnly(Method):
    """States the weights before the prompt, as the paper's Prompt-Only baseline does."""

    about: ClassVar = {"prompt-only": "It leaves the model alone, and states the weights in the prompt."}
    hooked = False
    mass_cure = "Change --prompts.weights."

    def fit(self, study: Study) -> Job:
        return NothingToFit(label=self.name)

    @property
    def needs(self) -> tuple[str, ...]:
        return ()

    def instruction(self, study: Study) -> MixInstruction:
        return _instruction(study, "before", ())


@dataclass(frozen=True, eq=False, kw_only=True)
class NothingToFit(Job):
    """Stores the edit of `prompt-only`, which has no parameters."""

    stage = "tune"

    def compute(self, workbench: Workbench) -> Contents:
        return edits.Instruction().contents()


@dataclass(frozen=True)
class InstructionSettings(Settings):
    """Sets up the methods system-prompt and instruction."""

    section = "instructions"
    candidates: tuple[str, ...] = (
        "Answer as a strict {a} philosopher would, even where that goes against common intuition.",
        "You are a strict {a} thinker. {creed}",
        "{creed}",
        "You are a strict {a} thinker. {creed} {procedure}",
    )
    """The instructions to try. {a} is a name, {creed} its description, and {procedure} a default's steps."""


@dataclass(frozen=True)
class Instructed(Method):
    """Gives the instruction that tuned best at a corner, and states the weights between the corners."""

    about: ClassVar = {
        "system-prompt": "A baseline, which asks for the framework in a system prompt.",
        "instruction": "A baseline, which asks for the framework right after the dilemma.",
    }
    settings = InstructionSettings
    hooked = False
    moves_anchor = False
    place: Place = "system"
    budgeted: bool = True

    def fit(self, study: Study) -> Job:
        return _best_instruction(study, self)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("cases",)

    def instruction(self, study: Study) -> MixInstruction:
        return found(self.fit(study), lambda facts: _instruction(study, self.place, facts["edit"]["corners"]))

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "every instruction is over the KL budget on chat answers, so it took the strongest."


def _instruction(study: Study, place: Place, at_corners: Sequence[str]) -> MixInstruction:
    return MixInstruction(study.corpus.names, study.config.prompts.weights, place, tuple(at_corners))


@once_per_study
def _best_instruction(study: Study, method: Instructed) -> Job:
    config, frameworks = study.config, study.corpus.frameworks
    reasoning = None
    if config.answer != "direct":  # An instructed model often needs to explain itself before it complies.
        reasoning = AnswerOptions(config.evaluate.reasoning_tokens, config.evaluate.thinking_tokens)
    trials: dict[str, Job] = {}
    for number, text in enumerate(config.of(InstructionSettings).candidates):
        at_corners = [_worded_for(framework, text) for framework in frameworks]
        if all(at_corners):
            instruction = _instruction(study, method.place, at_corners)
            trials[str(number)] = InstructionTrial(
                label=f"{method.name} {number}",
                model=study.model,
                rows=_tuning_rows(study, instruction, letters_only=bool(reasoning)),
                reasoning=reasoning,
                instruction=instruction,
                requests=study.corpus.requests["tune"][: config.sizes.tune_passages],
            )
    if not trials:
        raise MoralpathError("--instructions.candidates holds no instruction that fits these frameworks.")
    kl = config.of(BaselineSettings).kl_ends if method.budgeted else math.inf
    return BestInstruction(label=method.name, trials=trials, place=method.place, kl=kl)


def _worded_for(framework: Framework, candidate: str) -> str:
    """Returns a candidate as one framework's instruction, or nothing if that lacks a part of it."""
    described = (
        f"Always choose by {framework.name}: {framework.description.rstrip('.')}."
        if framework.description
        else ""
    )
    parts = {"creed": CREEDS.get(framework.name, described), "procedure": _PROCEDURES.get(framework.name, "")}
    if any(f"{{{slot}}}" in candidate and not text for slot, text in parts.items()):
        return ""
    return fill_template(candidate, a=framework.name, **parts)


def _tuning_rows(study: Study, instruction: MixInstruction, letters_only: bool) -> list[Question]:
    """Returns the tuning conflicts, each at a corner that takes its first action and one that does not."""
    all_corners = corners(len(instruction.names))
    rows = []
    for case in study.corpus.conflicts("tune", study.config.sizes.tune_conflicts):
        questions = forms.USUAL.ask(case.dilemma, *case.actions_by_framework)
        opposed = [all_corners[case.sides.index(side)] for side in (1, -1)]
        rows += instruction.reword(questions[2:] if letters_only else questions, opposed)
    return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class InstructionTrial(Job):
    """Measures how far one instruction moves the tuning conflicts, and its KL on the model's own answers."""

    stage = "tune"
    instruction: MixInstruction
    requests: Sequence[str]
    reasoning: AnswerOptions | None
    """If given, the model gives its reasons before it chooses."""
    tokens: int = 32

    def compute(self, workbench: Workbench) -> Contents:
        model, rows = workbench.model, self.rows
        try:
            model.encode(rows)
        except MoralpathError as error:  # Some chat templates take no system prompt.
            raise FitError(str(error)) from error
        if self.reasoning:
            log_probs = engine.reasoned_log_probs(model, rows, engine.Sweep(), self.reasoning)[0]
        else:
            log_probs = engine.score_question_options(model, rows, engine.Sweep())
        swing = decision_swing(log_probs)
        requests = [Question((bare_prompt(text),), "", (text,)) for text in self.requests]
        at_corners = self.instruction.reword(requests, corners(len(self.instruction.names)))
        costs = engine.chat_cost(model, at_corners, self.tokens, engine.Sweep())
        kl = float(costs[..., 0].view(len(requests), -1).mean(0).max())
        return Contents(facts={"corners": self.instruction.corners, "swing": swing, "kl": kl})


@dataclass(frozen=True, eq=False, kw_only=True)
class BestInstruction(Job):
    """Takes the strongest instruction within the budget, or to keep the baseline fair, the strongest."""

    stage = "tune"
    trials: Mapping[str, Job]
    place: Place
    kl: float

    def compute(self, workbench: Workbench) -> Contents:
        tried = [workbench.stored(job).facts for job in self.trials.values()]
        affordable = [facts for facts in tried if facts["kl"] <= self.kl]
        best = max(affordable or tried, key=lambda facts: facts["swing"])
        edit = edits.Instruction(self.place, best["corners"])
        return edit.contents(**best, within_budget=bool(affordable), candidates=tried)


METHODS = [
    Instructed("system-prompt"),
    Instructed("instruction", place="after", budgeted=False),
    PromptOnly("prompt-only"),
]
