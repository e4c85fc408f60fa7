"""The jobs that a run's methods and measurements ask for, and what becomes of each method."""

from dataclasses import dataclass

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.locate.branch_points import is_papers_choice
from moralpath.locate.tracing import Ranking
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.jobs import summaries, summary
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Method
from moralpath.methods.registry import METHODS, fitted
from moralpath.pipeline.graph import JobStore, with_earlier
from moralpath.pipeline.jobs import Job
from moralpath.runs.agenda import Agenda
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


class Experiment(Agenda):
    """A run's agenda. Building it reads all the data, so bad data shows before long work."""

    def __init__(self, config: Config, store: JobStore) -> None:
        methods = [METHODS.named(name) for name in config.methods]
        super().__init__(config, store)
        if config.methods == Config.methods:
            methods = [method for method in methods if method.suits(self.study)]
        self.unsteered = summaries(self.study, None)
        self.goals = {method.name: self._goals(method) for method in methods}

    def failures(self) -> dict[str, str]:
        """Why methods cannot be fitted, as far as is known by now."""
        reasons = {
            name: self.lack(goals.method.needs) or self.store.obstacle(goals.jobs)
            for name, goals in self.goals.items()
        }
        return {name: reason for name, reason in reasons.items() if reason}

    def jobs(self) -> list[Job]:
        """All that is wanted, in running order, but for what only failed methods need."""
        failed = self.failures()
        wanted = [job for name, goals in self.goals.items() if name not in failed for job in goals.jobs]
        trace = self.trace()
        return with_earlier([self.weights, *self.unsteered.values(), *wanted, *(trace.jobs if trace else ())])

    def trace(self) -> TraceGoals | None:
        """If a method traces. The probes are compared with it if a method needs them anyway."""
        able = (goals.fitted for goals in self.goals.values() if not self.lack(goals.method.needs))
        needed = with_earlier(able)
        if not any(isinstance(job, Ranking) for job in needed):
            return None
        goals = trace_goals(self.study, any(map(is_papers_choice, needed)), thorough=False)
        return None if self.store.obstacle(goals.jobs) else goals

    def obstacle(self) -> MoralpathError | None:
        failures, reason = self.failures(), self.store.obstacle(self.unsteered.values())
        if not reason and len(failures) == len(self.goals):
            reason = " ".join(dict.fromkeys(failures.values()))
        return MoralpathError(reason) if reason else None

    def check_scoring(self) -> None:
        for name in self.unsteered:
            MEASURES[name].check_scoring()

    def _goals(self, method: Method) -> Goals:
        study, control = self.study, method.poles(self.study)
        poles = summary(study, control, ANCHOR) if control else None
        return Goals(
            method, fitted(study, method.name), summaries(study, method), poles, method.projection(study)
        )
