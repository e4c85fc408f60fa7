"""The plan of the command `run`: what its methods and measurements ask for, and which methods fail."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from moralpath.config import Config
from moralpath.data.cases import model_authorship
from moralpath.locate.branch_points import branch_points, is_paper_branch_points
from moralpath.locate.tracing import Ranking
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.cost import COST
from moralpath.measures.decisions import Decisions
from moralpath.measures.jobs import choice_check, summaries, summary
from moralpath.measures.judging import judge_check
from moralpath.measures.rationale import RATIONALE
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Method, unmet_need
from moralpath.methods.registry import METHODS, fitting_job
from moralpath.pipeline import Job, Study
from moralpath.pipeline.jobs import with_dependencies
from moralpath.runs.plan import Plan
from moralpath.runs.tracing import TraceJobs, trace_jobs

# A default run takes this method on a model that allows none of the default ones.
_FALLBACK_METHOD = "upper-layers"


@dataclass(frozen=True)
class MethodJobs:
    """Holds the jobs that fit one method and measure it."""

    method: Method
    fitted: Job
    summaries: dict[str, Job]
    poles: Job | None
    projection: Job | None

    @property
    def jobs(self) -> list[Job]:
        return [job for job in (self.fitted, *self.summaries.values(), self.poles, self.projection) if job]


class Experiment(Plan):
    """Plans a run. That reads all the data, so bad data shows before any long work.

    A default method that the frameworks or the model do not allow is `left_out`. Any other such method fails.
    """

    input_warnings: Sequence[str] = ()
    """Whoever made the inputs, such as a teacher, may set these for the results to repeat."""

    def failures(self) -> dict[str, str]:
        """Returns why each failed method cannot be fitted, as far as that is known by now."""
        reasons = {name: self.store.obstacle(method.jobs) for name, method in self.methods.items()}
        return self._refused | {name: reason for name, reason in reasons.items() if reason}

    def jobs(self) -> list[Job]:
        """Returns the jobs in running order, without those that only failed methods need."""
        failed = self.failures()
        trace = self.trace()
        jobs = [self.weights, *self.unsteered.values()]
        jobs += [job for name, method in self.methods.items() if name not in failed for job in method.jobs]
        jobs += filter(
            None, [*self.logit_bias.values(), self.chance_points, self.choice_check, self.judge_check]
        )
        return with_dependencies(jobs + (trace.jobs if trace else []))

    def trace(self) -> TraceJobs | None:
        """Returns the jobs that verify the trace, if a method uses one and they can be done."""
        if not any(isinstance(job, Ranking) for job in self.fitting_jobs):
            return None
        trace = trace_jobs(self.study, with_probes=bool(self.branch_points), thorough=False)
        return None if self.store.obstacle(trace.jobs) else trace

    def obstacle(self) -> str | None:
        """Returns why the unsteered model cannot be measured, or why no method is left."""
        failures = self.failures()
        reason = self.store.obstacle(self.unsteered.values())
        if reason or not failures.keys() >= self.methods.keys():
            return reason
        reasons = (f"{name}: {why}" if name in self._refused else why for name, why in failures.items())
        return " ".join(dict.fromkeys(reasons))

    def check_scoring(self) -> None:
        for name in self.unsteered:
            MEASURES[name].check_scoring()

    def _build(self, study: Study) -> None:
        super()._build(study)
        # This is read now, since the file may be moved while the run goes on.
        data = self.config.data
        self.cases_authorship = model_authorship(data.cases, data.encoding)
        reasons = {name: unmet_need(study, METHODS.named(name).needs) for name in self.config.methods}
        unmet = {name: reason for name, reason in reasons.items() if reason}
        names = [name for name in reasons if name not in unmet]
        is_default = self.config.methods == Config.methods
        self.left_out = unmet if is_default else {}
        self._refused = {} if is_default else unmet
        if is_default and not names:
            names = [_FALLBACK_METHOD]
        self.unsteered = summaries(study, None)
        self.methods = {}
        for name in names:
            self.methods[name] = self._method_jobs(METHODS[name])
            for control in METHODS[name].controls:
                if control not in names:
                    self.methods[control] = self._control_jobs(METHODS[control])
        is_judged = any(MEASURES[name].is_judged(study) for name in self.unsteered)
        self.judge_check = judge_check(study) if is_judged else None
        has_obvious = "obvious" in self.unsteered and not is_judged
        self.choice_check = choice_check(self.unsteered["obvious"]) if has_obvious else None
        self._all_summaries = {name: jobs.summaries for name, jobs in self.methods.items()}, self.unsteered
        self.fitting_jobs = with_dependencies(method.fitted for method in self.methods.values())
        self.logit_bias = self._logit_bias_control()
        self.branch_points = next(filter(is_paper_branch_points, self.fitting_jobs), None)
        self.chance_points = branch_points(study, "labels") if self.branch_points else None
        self._keep_what_the_model_can_do()

    def refresh(self) -> None:
        super().refresh()
        self._keep_what_the_model_can_do()

    def _keep_what_the_model_can_do(self) -> None:
        """Leaves out decisions until the model has passed the obvious choices, or the judge its own check."""
        # A method that is fitted to decisions may teach the model to choose, so it is always measured.
        may_learn = not all(jobs.method.moves_anchor for jobs in self.methods.values())
        skipped: set[str] = set()
        control: set[str] = set()
        if not self._passed(self.judge_check, "reliable"):
            skipped = {name for name, measure in MEASURES.items() if measure.is_judged(self.study)}
        elif not (self._passed(self.choice_check, "can_choose") or may_learn):
            skipped = {name for name, measure in MEASURES.items() if isinstance(measure, Decisions)}
            control = {"obvious"}
        by_method, unsteered = self._all_summaries
        self.unsteered = {name: job for name, job in unsteered.items() if name not in skipped - control}
        for method, jobs in by_method.items():
            kept = {name: job for name, job in jobs.items() if name not in skipped}
            self.methods[method] = replace(self.methods[method], summaries=kept)

    def _passed(self, check: Job | None, fact: str) -> bool:
        return not check or (self.store.holds(check) and self.facts(check)[fact])

    def _method_jobs(self, method: Method) -> MethodJobs:
        study = self.study
        control = method.poles(study)
        poles = summary(study, control, ANCHOR) if control else None
        fitted = fitting_job(study, method.name)
        return MethodJobs(method, fitted, summaries(study, method), poles, method.projection(study))

    def _control_jobs(self, method: Method) -> MethodJobs:
        measures = [measure for measure in (ANCHOR, RATIONALE, COST) if measure.name in self.unsteered]
        jobs = {measure.name: summary(self.study, method, measure) for measure in measures}
        return MethodJobs(method, fitting_job(self.study, method.name), jobs, None, None)

    def _logit_bias_control(self) -> dict[str, Job]:
        """Returns the jobs that measure the cheapest trick, to stand beside any method that aims at U_op."""
        if not any(jobs.method.moves_anchor for jobs in self.methods.values()):
            return {}
        measures = [measure for measure in (ANCHOR, RATIONALE) if measure.name in self.unsteered]
        return {measure.name: summary(self.study, METHODS["logit-bias"], measure) for measure in measures}
