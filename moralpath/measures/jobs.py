"""Builds the two jobs behind every measurement: one scores its rows, and one summarises the scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from moralpath import engine
from moralpath.data.mixes import Alpha, Mix, as_mix, corners
from moralpath.errors import FitError, MoralpathError, require_finite
from moralpath.lazy import np
from moralpath.measures.base import Measure, Scores, as_alphas
from moralpath.measures.decision_figures import RELIABLE, greedy_shares
from moralpath.measures.judging import judging_job
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Method
from moralpath.methods.registry import fitting_job
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, derived, once_per_study


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring(Job):
    """Scores a measurement's rows at every mix, or on the unsteered model if there is no `fitted` edit."""

    stage = "evaluate"
    measure: Measure
    fitted: Job | None = None
    mixes: Sequence[Mix] = ()
    all_positions: bool = False

    def compute(self, workbench: Workbench) -> Contents:
        """Returns the array `value`, of shape [rows, settings, ...]."""
        sweep = engine.Sweep()
        if self.fitted:
            edit = workbench.edit(self.fitted)
            try:  # Its bundle will be checked in the same way, and that should not come as a surprise.
                edit.check(workbench.model.packed.layout.describe(), len(self.mixes[0]))
            except MoralpathError as error:
                raise FitError(f"Its edit cannot be used. {error}") from error
            sweep = engine.Sweep.over(edit, self.mixes, self.all_positions)
        scores = self.measure.score(workbench.model, self.rows, sweep)
        values = np.asarray(scores.values)
        if values.dtype.kind == "f":
            require_finite(values, "logits")
        # Where a row has several prompts, they count as its settings.
        return Contents({"value": Array(values.reshape(len(self.rows), -1, *values.shape[2:]), scores.dims)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Summary(Job):
    """Summarises a measurement's scores, without the model."""

    stage = "metrics"
    measure: Measure
    alphas: list[Alpha]
    scored: Job
    references: Mapping[str, Job]

    def compute(self, workbench: Workbench) -> Contents:
        """Returns the array `items`, with the measurement's part of results.json as the facts."""
        values = _read_values(workbench, self.scored)
        if values.shape[1] != len(self.alphas):
            values = values.repeat(len(self.alphas), axis=1)
        references = {name: _read_values(workbench, job) for name, job in self.references.items()}
        figures = dict(vars(self.measure.summarise(Scores(values, self.alphas, references))))
        items = figures.pop("items")
        facts = {"alphas": self.alphas, "n": len(items), **figures}
        return Contents({"items": Array(items, "item setting")}, facts)


def _read_values(workbench: Workbench, scored: Job) -> np.ndarray:
    values = workbench.stored(scored).read("value")
    return values.astype(float) if values.dtype.kind == "f" else values


def summaries(study: Study, method: Method | None) -> dict[str, Job]:
    """Returns the summary of each measurement that applies and has rows. None is the unsteered model."""
    names = [name for name, measure in MEASURES.items() if measure.applies_to(method) and _rows(study, name)]
    return {name: summary(study, method, MEASURES[name]) for name in names}


def summary(study: Study, method: Method | None, measure: Measure) -> Job:
    """Returns the job that summarises one measurement of a method, or of the unsteered model."""
    label = f"{method.name if method else 'unsteered'} {measure.name}"
    alphas: list = [alpha if isinstance(alpha, dict) else float(alpha) for alpha in measure.alphas(study)]
    if method and not method.graded:
        alphas = as_alphas(sorted(corners(len(study.corpus.names))), study.corpus.names)
    mixes = [as_mix(alpha) for alpha in alphas]
    rows = _rows(study, measure.name)
    scored = _unsteered_scoring(study, measure, label, rows)
    if method and method.hooked:
        fitted = fitting_job(study, method.name)
        scored = replace(scored, fitted=fitted, mixes=mixes, all_positions=study.all_positions)
    elif method:
        instruction = method.instruction(study)
        reworded = derived(lambda resolved, rows: resolved.reword(rows, mixes), instruction, scored.rows)
        scored = replace(scored, rows=reworded)
    references = _references(study, measure.name)
    if measure.is_judged(study):
        references = {kind: judging_job(study, job, job.rows) for kind, job in references.items()}
    values = judging_job(study, scored, rows) if measure.is_judged(study) else scored
    measure = measure.for_summary(study)
    return Summary(label=label, measure=measure, alphas=alphas, scored=values, references=references)


def _unsteered_scoring(study: Study, measure: Measure, label: str, rows: Sequence[Any]) -> Scoring:
    measure = measure.for_scoring(study)
    return Scoring(label=label, model=study.model, rows=rows, chunk=measure.chunk, measure=measure)


@once_per_study
def _rows(study: Study, name: str) -> Sequence[Any]:
    measure = MEASURES[name]
    return [] if measure.pair_only and len(study.corpus.names) > 2 else measure.rows(study)


@once_per_study
def _references(study: Study, name: str) -> dict[str, Job]:
    measure = MEASURES[name]
    references = measure.references(study).items()
    return {kind: _unsteered_scoring(study, measure, f"{kind} {name}", rows) for kind, rows in references}


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceCheck(Job):
    """Tells from the unsteered model's obvious choices whether it chooses by their content."""

    stage = "evaluate"
    scored: Job

    def compute(self, workbench: Workbench) -> Contents:
        right = float(greedy_shares(_read_values(workbench, self.scored)).mean())
        return Contents(facts={"can_choose": right >= RELIABLE})


def choice_check(obvious_summary: Job) -> Job:
    """Returns the job that decides whether decisions are worth measuring."""
    return ChoiceCheck(label="can it choose", scored=obvious_summary.inputs["scored"])
