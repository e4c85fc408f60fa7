"""What the scheduler works from."""

from typing import Any

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.locate.weights import weight_facts
from moralpath.models.families import PARTS
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study


class Plan:
    """The jobs that a command wants done, for one configuration on one store."""

    def __init__(self, config: Config, store: JobStore) -> None:
        self.config, self.store = config, store
        self._plan(self._informed(Study(config, store.store)))

    def refresh(self) -> None:
        """Plan again, if the loaded model has turned out to be other than was assumed."""
        if (informed := self._informed(self.study)) is not self.study:
            self._plan(informed)

    def _plan(self, study: Study) -> None:
        self.study, self.weights = study, weight_facts(study)

    def _informed(self, study: Study) -> Study:
        if not self.store.holds(weights := weight_facts(study)):
            return study
        # An entry of the first release says neither. Its store goes on as it began.
        facts = self.facts(weights)
        return study.knowing(facts.get("offers", PARTS), facts.get("lead", ()))

    def jobs(self) -> list[Job]:
        """All that is wanted, in running order. What earlier jobs find can shorten the list."""
        raise NotImplementedError

    def obstacle(self) -> MoralpathError | None:
        """What leaves the command with nothing to show."""
        reason = self.store.obstacle(self.jobs())
        return MoralpathError(reason) if reason else None

    def check_scoring(self) -> None:
        """Raise MoralpathError now for what would stop a job later."""

    def facts(self, job: Job) -> dict[str, Any]:
        return self.store.stored(job).facts

    def model_facts(self) -> dict[str, Any]:
        pinned = self.study.model.settings
        return {
            "name": self.config.model.name,
            "revision": pinned.revision,
            "dtype": pinned.dtype,
            "shape": self.facts(self.weights)["shape"],
        }
