"""Gathers a run's results from the store, and has the job that draws their report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from moralpath.data.sources import is_starter
from moralpath.locate.reasons import ModelReasons
from moralpath.measures.calibration import ANCHOR
from moralpath.pipeline import Contents, Job, Workbench
from moralpath.report.results import Results
from moralpath.runs.bundles import shareable_settings
from moralpath.runs.experiment import Experiment
from moralpath.runs.findings import warnings_about
from moralpath.version import VERSION


def gather_results(experiment: Experiment) -> Results:
    """Returns the contents of results.json, apart from the stages."""
    failed = experiment.failures()
    finished = {name: method for name, method in experiment.methods.items() if name not in failed}
    branches = branch_facts(experiment)
    trace = experiment.trace()
    anchor_scores = experiment.store.stored(experiment.unsteered[ANCHOR.name].inputs["scored"])

    def first_facts(jobs: Iterable[Job | None]) -> dict[str, Any]:
        return next((experiment.facts(job) for job in jobs if job), {})

    def figures(summaries: dict[str, Job]) -> dict[str, Any]:
        by_measure = {name: experiment.facts(job) for name, job in summaries.items()}
        return by_measure.pop(ANCHOR.name) | by_measure

    results = Results(
        model=experiment.model_description(),
        frameworks=list(experiment.study.corpus.names),
        own_reasons=first_facts(job for job in experiment.jobs() if isinstance(job, ModelReasons)),
        split=experiment.config.evaluate.split,
        answer=experiment.config.answer,
        judge=first_facts([experiment.judge_check]) or None,
        branch_layers=[point["layer"] for point in branches["points"]],
        branch_points=branches["points"],
        probes={"scores": branches["scores"], "shared_heads": branches["shared_heads"]},
        trace=trace.gather(experiment) if trace else None,
        unsteered=figures(experiment.unsteered),
        poles=first_facts(method.poles for method in finished.values()) or None,
        logit_bias=figures(experiment.logit_bias) if experiment.logit_bias else None,
        chance_branch_points=first_facts([experiment.chance_points]).get("points"),
        projection=first_facts(method.projection for method in finished.values()).get("layers", []),
        methods={
            name: figures(method.summaries) | {"tuning": experiment.facts(method.fitted)["tuning"]}
            for name, method in finished.items()
        },
        failed=failed,
        versions=anchor_scores.entries[0].provenance["versions"],
        warnings=[],
    )
    left_out = [f"{name} was left out. {reason}" for name, reason in experiment.left_out.items()]
    results["warnings"] = [*warnings_about(results), *left_out, *_warnings_about_cases(experiment)]
    return results


def _warnings_about_cases(experiment: Experiment) -> Iterator[str]:
    config, corpus = experiment.config, experiment.study.corpus
    if experiment.cases_authorship:
        yield (
            f"A teacher labelled cases (source: {experiment.cases_authorship}). So figures on them show only "
            "how well the model follows it. Test the model on dilemmas of your own with `moralpath evaluate`."
        )
    yield from experiment.input_warnings
    expects_conflicts = not is_starter(config.data.cases) and config.sizes.conflicts != 0
    if expects_conflicts and not corpus.held_out("conflict", 1):
        yield "--data.cases has too few conflicts: none fell in the split to test on."


def branch_facts(experiment: Experiment) -> dict[str, Any]:
    """Returns the branch points and the probes' scores, if a method asked for them, even one that failed."""
    if experiment.branch_points and experiment.store.holds(experiment.branch_points):
        return experiment.facts(experiment.branch_points)
    return {"points": [], "scores": [], "shared_heads": []}


@dataclass(frozen=True, eq=False, kw_only=True)
class Report(Job):
    """Draws the report. Its two rows are the results and the settings."""

    stage = "report"

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.report.page import build

        return build(self.rows, VERSION)


def report_job(experiment: Experiment) -> Job | None:
    """Returns the job that draws the report, or None until the store holds all that it shows."""
    if experiment.obstacle() or not all(map(experiment.store.holds, experiment.jobs())):
        return None
    return Report(label="page", rows=[gather_results(experiment), shareable_settings(experiment)])
