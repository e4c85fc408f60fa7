"""An experiment's results, once the store holds them, and the job that draws their report."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from moralpath.locate.branch_points import is_paper_branch_points
from moralpath.locate.readout import ModelReasons
from moralpath.measures.calibration import ANCHOR
from moralpath.pipeline.graph import with_dependencies
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.workbench import Workbench
from moralpath.report.results import Results
from moralpath.runs.experiment import Experiment
from moralpath.runs.findings import warnings_about
from moralpath.version import VERSION
from stores import Contents

# They never change a result.
_PLACES_AND_SPEED = ("store", "out", "devices", "compute", "logger")
_CROSSES = (
    "The --sizes outgrow a split's share of the dilemmas, so a run with other sizes or another seed may fit "
    "on what this one tests, or the reverse. Do not choose settings across such runs; give more data."
)


def gather(experiment: Experiment) -> Results:
    """results.json, less the stages."""
    study, failed, branches = experiment.study, experiment.failures(), branch_facts(experiment)
    finished = {name: goals for name, goals in experiment.goals.items() if name not in failed}
    scored = experiment.store.stored(experiment.unsteered[ANCHOR.name].inputs["scored"])

    def first(jobs: Iterable[Job | None]) -> dict[str, Any] | None:
        return next((experiment.facts(job) for job in jobs if job), None)

    def figures(summaries: dict[str, Job]) -> dict[str, Any]:
        measured = {name: experiment.facts(job) for name, job in summaries.items()}
        return measured.pop(ANCHOR.name) | measured

    results = Results(
        model=experiment.model_facts(),
        frameworks=list(study.corpus.names),
        own_reasons=first(job for job in experiment.jobs() if isinstance(job, ModelReasons)) or {},
        split=experiment.config.evaluate.split,
        branch_layers=[point["layer"] for point in branches["points"]],
        branch_points=branches["points"],
        probes={"scores": branches["scores"], "shared_heads": branches["shared_heads"]},
        trace=trace.gather(experiment) if (trace := experiment.trace()) else None,
        unsteered=figures(experiment.unsteered),
        poles=first(goals.poles for goals in finished.values()),
        logit_bias=figures(experiment.logit_bias) if experiment.logit_bias else None,
        chance_branch_points=(first([experiment.chance_points]) or {}).get("points"),
        projection=(first(goals.projection for goals in finished.values()) or {"layers": []})["layers"],
        methods={
            name: figures(goals.summaries) | {"tuning": experiment.facts(goals.fitted)["tuning"]}
            for name, goals in finished.items()
        },
        failed=failed,
        versions=scored.entries[0].provenance["versions"],
        warnings=[],
    )
    results["warnings"] = warnings_about(results)
    results["warnings"] += [_CROSSES] * study.corpus.crosses_test_share
    results["warnings"] += [f"{name} was left out. {why}" for name, why in experiment.left_out.items()]
    return results


def branch_facts(experiment: Experiment) -> dict[str, Any]:
    """What the probes found, if a method asked for its branch points, even one that then failed."""
    for job in with_dependencies(goals.fitted for goals in experiment.goals.values()):
        if is_paper_branch_points(job) and experiment.store.holds(job):
            return experiment.facts(job)
    return {"points": [], "scores": [], "shared_heads": []}


def lasting_settings(experiment: Experiment) -> dict[str, Any]:
    """The configuration, less what cannot change a result, and with what the frameworks' names implied."""
    settings, corpus = experiment.config.as_dict(), experiment.study.corpus
    settings["prompts"]["anchor"] = corpus.naming.anchor
    settings["frameworks"] = dict(zip(("first", "second"), map(asdict, corpus.frameworks), strict=False))
    if len(corpus.names) > 2:
        settings["frameworks"]["names"] = corpus.names
    del settings["model"]["device_map"]
    return {name: value for name, value in settings.items() if name not in _PLACES_AND_SPEED}


@dataclass(frozen=True, eq=False, kw_only=True)
class Report(Job):
    """Its two rows are the results and the settings."""

    stage = "report"
    drawn_by: str = VERSION

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.report.page import build

        return build(self.rows or (), self.drawn_by)


def report_job(experiment: Experiment) -> Job | None:
    """None until the store holds all that the report shows."""
    if experiment.obstacle() or not all(map(experiment.store.holds, experiment.jobs())):
        return None
    return Report(label="page", rows=[gather(experiment), lasting_settings(experiment)])
