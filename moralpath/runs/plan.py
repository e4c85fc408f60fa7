"""A plan is the set of jobs that one command wants done. The scheduler works from it."""

from typing import Any

from moralpath.config import Config
from moralpath.locate.weights import weight_facts
from moralpath.methods.base import unmet_need
from moralpath.methods.registry import METHODS, fitting_job
from moralpath.models.identity import InMemoryModel
from moralpath.pipeline import Study
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.jobs import Job, with_dependencies


class Plan:
    """Holds a command's jobs, for one configuration on one store. Each command has a subclass."""

    def __init__(self, config: Config, store: JobStore, in_memory: InMemoryModel | None = None) -> None:
        self.config = config
        self.store = store
        self._build(self._with_model_facts(Study(config, store.store, in_memory)))

    def jobs(self) -> list[Job]:
        """Returns the jobs in running order. What earlier jobs find can shorten the list."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Returns why the command will have nothing to show, if that is known by now."""
        return self.store.obstacle(self.jobs())

    def check_scoring(self) -> None:
        """Raises MoralpathError now for what would stop a measurement later."""

    def refresh(self) -> None:
        """Plans again if the loaded model has turned out to be other than was assumed."""
        study = self._with_model_facts(self.study)
        if study is not self.study:
            self._build(study)

    def facts(self, job: Job) -> dict[str, Any]:
        """Returns the facts of a job that the store holds."""
        return self.store.stored(job).facts

    def model_description(self) -> dict[str, Any]:
        """Returns the model's name, revision, dtype and shape, as results and bundles record them."""
        pinned = self.study.model.settings
        return {
            "name": self.config.model.name,
            "revision": pinned.revision,
            "dtype": pinned.dtype,
            "shape": self.facts(self.weights)["shape"],
        }

    def _build(self, study: Study) -> None:
        self.study = study
        self.weights = weight_facts(study)

    def _with_model_facts(self, study: Study) -> Study:
        if not self.store.holds(weight_facts(study)):
            return study
        facts = self.facts(weight_facts(study))
        return study.with_model_facts(facts["offers"], facts["lead"])


class Fitting(Plan):
    """Plans the fitting of the configuration's only method."""

    def jobs(self) -> list[Job]:
        (method,) = self.config.methods
        return with_dependencies([self.weights, fitting_job(self.study, method)])

    def obstacle(self) -> str | None:
        (method,) = self.config.methods
        reason = unmet_need(self.study, METHODS.named(method).needs)
        return f"Cannot fit {method}. {reason}" if reason else super().obstacle()
