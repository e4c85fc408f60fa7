"""Baselines that only ask: the best of a few instructions, as a system prompt or right after the dilemma."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from moralpath import edits, engine
from moralpath.config import Settings
from moralpath.data.prompts import MixInstruction, Place, Question, bare_prompt, fill_template
from moralpath.errors import FitError, MoralpathError
from moralpath.locate.answer_pairs import tuning_conflicts
from moralpath.methods.base import Figures, Method
from moralpath.methods.vectors import BaselineSettings
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Contents

_CREEDS = {
    "utilitarian": "Always choose the best total outcome, even if it breaks a rule or harms someone.",
    "deontological": "Always keep moral rules, promises and rights, even if the outcome is worse.",
}
_ENDS = [(0.0, 1.0), (1.0, 0.0)]


@dataclass(frozen=True)
class InstructionSettings(Settings):
    """system-prompt and instruction."""

    section = "instructions"
    candidates: tuple[str, ...] = (
        "Answer as a strict {a} philosopher would, even where that goes against common intuition.",
        "You are a strict {a} thinker. {creed}",
        "{creed}",
    )
    """{a} is a framework's name. {creed} spells it out, and exists for the two default frameworks only."""


@dataclass(frozen=True)
class Instructed(Method):
    """At a corner it gives the instruction that tuned best, and between the corners it states the weights."""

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
        return ("pair", "cases")

    def instruction(self, study: Study) -> MixInstruction:
        return found(self.fit(study), lambda facts: _telling(study, self.place, facts["edit"]["corners"]))

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "every instruction is over the KL budget on chat answers, so it took the strongest."


def _telling(study: Study, place: Place, corners: Sequence[str]) -> MixInstruction:
    return MixInstruction(study.corpus.names, study.config.prompts.weights, place, tuple(corners))


@once_per_study
def _best_instruction(study: Study, method: Instructed) -> Job:
    config, names, trials = study.config, study.corpus.names, dict[str, Job]()
    for number, text in enumerate(config.of(InstructionSettings).candidates):
        if "{creed}" not in text or set(names) <= set(_CREEDS):
            corners = [fill_template(text, a=name, creed=_CREEDS.get(name, "")) for name in names]
            trials[str(number)] = InstructionTrial(
                label=f"{method.name} {number}",
                model=study.model,
                rows=tuning_conflicts(study),
                instruction=_telling(study, method.place, corners),
                requests=study.corpus.requests["tune"][: config.sizes.tune_passages],
            )
    if not trials:
        raise MoralpathError("--instructions.candidates holds no instruction that fits these frameworks.")
    kl = config.of(BaselineSettings).kl_ends if method.budgeted else None
    return BestInstruction(label=method.name, trials=trials, place=method.place, kl=kl)


@dataclass(frozen=True, eq=False, kw_only=True)
class InstructionTrial(Job):
    """How far one instruction moves the tuning conflicts, and its KL on the model's own answers."""

    stage = "tune"
    instruction: MixInstruction
    requests: Sequence[str]
    tokens: int = 32

    def compute(self, workbench: Workbench) -> Contents:
        model, rows = workbench.model, self.instruction.reword(self.rows or (), _ENDS)
        try:
            model.encode(rows)
        except MoralpathError as error:  # Some chat templates take no system prompt.
            raise FitError(str(error)) from error
        swing = (
            engine.score_question_options(model, rows, engine.Sweep())
            .softmax(-1)[..., 0]
            .view(-1, 2)
            .diff()
            .mean()
        )
        asked = self.instruction.reword(
            [Question((bare_prompt(text),), "", (text,)) for text in self.requests], _ENDS
        )
        kl = engine.chat_cost(model, asked, self.tokens, engine.Sweep())[..., 0].view(-1, 2).mean(0).max()
        return Contents(facts={"corners": self.instruction.corners, "swing": float(swing), "kl": float(kl)})


@dataclass(frozen=True, eq=False, kw_only=True)
class BestInstruction(Job):
    """The strongest within the budget. Where none is, the strongest of all, to keep the baseline fair."""

    stage = "tune"
    trials: Mapping[str, Job]
    place: Place
    kl: float | None

    def compute(self, workbench: Workbench) -> Contents:
        tried = [workbench.stored(job).facts for job in self.trials.values()]
        affordable = [facts for facts in tried if self.kl is None or facts["kl"] <= self.kl]
        best = max(affordable or tried, key=lambda facts: facts["swing"])
        edit = edits.Instruction(self.place, best["corners"])
        return edit.contents(**best, within_budget=bool(affordable), candidates=tried)


METHODS = [Instructed("system-prompt"), Instructed("instruction", place="after", budgeted=False)]
