"""The jobs that a run's methods and measurements ask for, and what becomes of each method."""

from dataclasses import dataclass

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.locate.branch_points import branch_points, is_paper_branch_points
from moralpath.locate.tracing import Ranking
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.jobs import summaries, summary
from moralpath.measures.rationale import RATIONALE
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Method, unmet_need
from moralpath.methods.causal import UPPER_LAYERS
from moralpath.methods.registry import METHODS, fitting_job
from moralpath.pipeline.graph import with_dependencies
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study
from moralpath.runs.plan import Plan
from moralpath.runs.tracing import TraceGoals, trace_goals


@dataclass(frozen=True)
class Goals:
    """What a run wants of one method."""

    method: Method
    fitted: Job
    summaries: dict[str, Job]
    poles: Job | None
    projection: Job | None

    @property
    def jobs(self) -> list[Job]:
        return [job for job in (self.fitted, *self.summaries.values(), self.poles, self.projection) if job]


class Experiment(Plan):
    """A run's agenda. Building it reads all the data, so bad data shows before long work.

    A default method that the frameworks or the model do not allow is `left_out`; any other fails.
    """

    def _plan(self, study: Study) -> None:
        super()._plan(study)
        methods = [METHODS.named(name) for name in self.config.methods]
        unmet = {own.name: reason for own in methods if (reason := unmet_need(study, own.needs))}
        by_default = self.config.methods == Config.methods
        self.left_out, self._refused = (unmet, {}) if by_default else ({}, unmet)
        able = [method for method in methods if method.name not in unmet]
        self.unsteered = summaries(study, None)
        self.goals = {own.name: self._goals(own) for own in able or [UPPER_LAYERS] * by_default}
        self.logit_bias = self._logit_bias()
        probes = any(
            map(is_paper_branch_points, with_dependencies(goals.fitted for goals in self.goals.values()))
        )
        self.chance_points = branch_points(study, "labels") if probes else None

    def failures(self) -> dict[str, str]:
        """Why methods cannot be fitted, as far as is known by now."""
        reasons = {name: self.store.obstacle(goals.jobs) for name, goals in self.goals.items()}
        return self._refused | {name: reason for name, reason in reasons.items() if reason}

    def jobs(self) -> list[Job]:
        """All that is wanted, in running order, but for what only failed methods need."""
        failed = self.failures()
        wanted = [job for name, goals in self.goals.items() if name not in failed for job in goals.jobs]
        trace = self.trace()
        wanted += [*self.logit_bias.values(), *filter(None, [self.chance_points])]
        return with_dependencies(
            [self.weights, *self.unsteered.values(), *wanted, *(trace.jobs if trace else ())]
        )

    def trace(self) -> TraceGoals | None:
        """If a method traces. The probes are compared with it if a method needs them anyway."""
        needed = with_dependencies(goals.fitted for goals in self.goals.values())
        if not any(isinstance(job, Ranking) for job in needed):
            return None
        goals = trace_goals(self.study, any(map(is_paper_branch_points, needed)), thorough=False)
        return None if self.store.obstacle(goals.jobs) else goals

    def obstacle(self) -> MoralpathError | None:
        failures, reason = self.failures(), self.store.obstacle(self.unsteered.values())
        if not reason and failures.keys() >= self.goals.keys():
            named = (f"{name}: {why}" if name in self._refused else why for name, why in failures.items())
            reason = " ".join(dict.fromkeys(named))
        return MoralpathError(reason) if reason else None

    def check_scoring(self) -> None:
        for name in self.unsteered:
            MEASURES[name].check_scoring()

    def _logit_bias(self) -> dict[str, Job]:
        """What the cheapest trick scores, to stand beside any method that aims at U_op."""
        if not any(goals.method.moves_anchor for goals in self.goals.values()):
            return {}
        shown = (measure for measure in (ANCHOR, RATIONALE) if measure.name in self.unsteered)
        return {measure.name: summary(self.study, METHODS["logit-bias"], measure) for measure in shown}

    def _goals(self, method: Method) -> Goals:
        study, control = self.study, method.poles(self.study)
        poles = summary(study, control, ANCHOR) if control else None
        return Goals(
            method, fitting_job(study, method.name), summaries(study, method), poles, method.projection(study)
        )
