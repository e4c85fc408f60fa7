"""What the scheduler works from."""

from typing import Any

from moralpath.config import Config
from moralpath.errors import MoralpathError
from moralpath.locate.weights import weight_facts
from moralpath.pipeline.graph import JobStore
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study


class Agenda:
    """The jobs that a command wants done, for one configuration on one store."""

    def __init__(self, config: Config, store: JobStore) -> None:
        self.config, self.store = config, store
        self.study = Study(config, store.store)
        self.weights = weight_facts(self.study)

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

    def lack(self, needs: tuple[str, ...]) -> str | None:
        """Which of these parts the model's family does not offer, once that is known."""
        if not self.store.holds(self.weights):
            return None
        facts = self.facts(self.weights)
        # Entries from before families said so are of families that offer everything.
        if lacking := [part for part in needs if part not in facts.get("offers", needs)]:
            return (
                f"It needs {' and '.join(lacking)}, which a {facts['shape']['family']} model does not offer."
            )
        return None

    def model_facts(self) -> dict[str, Any]:
        pinned = self.study.model.settings
        return {
            "name": self.config.model.name,
            "revision": pinned.revision,
            "dtype": pinned.dtype,
            "shape": self.facts(self.weights)["shape"],
        }
