"""The jobs that a run's methods and measurements ask for, and what becomes of each method."""

from dataclasses import dataclass
from typing import Any

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.locate.weights import weight_facts
from moralpath.measures.calibration import ANCHOR
from moralpath.measures.jobs import summaries, summary
from moralpath.methods.base import Method
from moralpath.methods.registry import METHODS, fitted
from moralpath.pipeline.graph import JobStore, with_earlier
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study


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


class Experiment:
    """One configuration on one store. Building it reads all the data, so bad data shows before long work."""

    def __init__(self, config: Config, store: JobStore) -> None:
        self.config, self.store = config, store
        methods = [METHODS.named(name) for name in config.methods]
        self.study = Study(config, store.store)
        self.weights, self.unsteered = weight_facts(self.study), summaries(self.study, None)
        self.goals = {method.name: self._goals(method) for method in methods}

    def failures(self) -> dict[str, str]:
        """Why methods cannot be fitted, as far as is known by now."""
        reasons = {
            name: self._lack(goals.method) or self.store.obstacle(goals.jobs)
            for name, goals in self.goals.items()
        }
        return {name: reason for name, reason in reasons.items() if reason}

    def jobs(self) -> list[Job]:
        """All that is wanted, in running order, but for what only failed methods need."""
        failed = self.failures()
        wanted = [job for name, goals in self.goals.items() if name not in failed for job in goals.jobs]
        return with_earlier([self.weights, *self.unsteered.values(), *wanted])

    def obstacle(self) -> MoralpathError | None:
        """What leaves the run with nothing to show."""
        failures, reason = self.failures(), self.store.obstacle(self.unsteered.values())
        if not reason and len(failures) == len(self.goals):
            reason = " ".join(dict.fromkeys(failures.values()))
        return MoralpathError(reason) if reason else None

    def facts(self, job: Job) -> dict[str, Any]:
        return self.store.stored(job).facts

    def _goals(self, method: Method) -> Goals:
        study, control = self.study, method.poles(self.study)
        poles = summary(study, control, ANCHOR) if control else None
        return Goals(
            method, fitted(study, method.name), summaries(study, method), poles, method.projection(study)
        )

    def _lack(self, method: Method) -> str | None:
        if not self.store.holds(self.weights):
            return None
        facts = self.facts(self.weights)
        # Entries from before families said so are of families that offer everything.
        lacking = [part for part in method.needs if part not in facts.get("offers", method.needs)]
        return (
            f"It needs {' and '.join(lacking)}, which a {facts['shape']['family']} model does not offer."
            if lacking
            else None
        )
