"""The two jobs behind every measurement: score its rows, and summarise the scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from moralpath import engine
from moralpath.data.mixes import Alpha, Mix, as_mix
from moralpath.measures.base import Measure, Scores
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Method
from moralpath.methods.registry import fitting_job
from moralpath.pipeline.jobs import Job, LoopJob, derived
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

if TYPE_CHECKING:
    import numpy as np
    from lightning import LightningModule

UNSTEERED = "unsteered"


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring(LoopJob):
    """Without a `fitting_job` edit, it scores the unsteered model."""

    stage = "evaluate"
    measure: Measure
    fitted: Job | None = None
    mixes: Sequence[Mix] = ()
    all_positions: bool = False

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.modules import Evaluation

        sweep = engine.Sweep()
        if self.fitted:
            sweep = engine.Sweep.over(workbench.edit(self.fitted), self.mixes, self.all_positions)
        return Evaluation(workbench.model, sweep, self.measure.score)


@dataclass(frozen=True, eq=False, kw_only=True)
class Summary(Job):
    """Its facts are the measurement's part of results.json, and its array `items` has a row for each item."""

    stage = "metrics"
    measure: Measure
    alphas: list[Alpha]
    scored: Job
    references: Mapping[str, Job]

    def compute(self, workbench: Workbench) -> Contents:
        values = _values(workbench, self.scored)
        values = values if values.shape[1] == len(self.alphas) else values.repeat(len(self.alphas), axis=1)
        references = {name: _values(workbench, job) for name, job in self.references.items()}
        result = self.measure.summarise(Scores(values, self.alphas, references))
        figures = {part.name: getattr(result, part.name) for part in fields(result) if part.name != "items"}
        facts = {"alphas": self.alphas, "n": len(result.items), **figures}
        return Contents({"items": Array(result.items, "item setting")}, facts)


def _values(workbench: Workbench, scored: Job) -> np.ndarray:
    values = workbench.stored(scored).read("value")
    return values.astype(float) if values.dtype.kind == "f" else values


def summaries(study: Study, method: Method | None) -> dict[str, Job]:
    """Of every measurement that has rows and applies, by name. None is the unsteered model."""
    measured = (measure for measure in MEASURES.values() if measure.applies_to(method))
    return {
        measure.name: summary(study, method, measure) for measure in measured if _rows(study, measure.name)
    }


def summary(study: Study, method: Method | None, measure: Measure) -> Job:
    label = f"{method.name if method else UNSTEERED} {measure.name}"
    alphas: list[Alpha] = (
        [0.0, 1.0]
        if method and not method.graded
        else [own if isinstance(own, dict) else float(own) for own in measure.alphas(study)]
    )
    rows, mixes, steering = _rows(study, measure.name), [as_mix(alpha) for alpha in alphas], dict[str, Any]()
    if method and method.hooked:
        steering = {
            "fitted": fitting_job(study, method.name),
            "mixes": mixes,
            "all_positions": study.all_positions,
        }
    elif method:
        rows = derived(
            lambda instruction, own: instruction.reword(own, mixes), method.instruction(study), rows
        )
    return Summary(
        label=label,
        measure=measure.for_summary(study),
        alphas=alphas,
        scored=_scoring(study, measure, label, rows, **steering),
        references=_references(study, measure.name),
    )


def _scoring(study: Study, measure: Measure, label: str, rows: Sequence[Any], **steering: Any) -> Job:
    keyed = measure.for_scoring(study)
    return Scoring(label=label, model=study.model, rows=rows, chunk=measure.chunk, measure=keyed, **steering)


@once_per_study
def _rows(study: Study, name: str) -> Sequence[Any]:
    measure = MEASURES[name]
    return [] if measure.pair_only and len(study.corpus.names) > 2 else measure.rows(study)


@once_per_study
def _references(study: Study, name: str) -> dict[str, Job]:
    measure = MEASURES[name]
    return {
        to: _scoring(study, measure, f"{to} {name}", rows) for to, rows in measure.references(study).items()
    }
