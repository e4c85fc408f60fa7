"""The plan of `moralpath.fit`: one method, with nothing measured."""

from moralpath.methods.base import unmet_need
from moralpath.methods.registry import METHODS, fitting_job
from moralpath.pipeline.jobs import Job, with_dependencies
from moralpath.runs.plan import Plan


class Fitting(Plan):
    """Plans the fitting of the configuration's only method."""

    def jobs(self) -> list[Job]:
        (method,) = self.config.methods
        return with_dependencies([self.weights, fitting_job(self.study, method)])

    def obstacle(self) -> str | None:
        (method,) = self.config.methods
        reason = unmet_need(self.study, METHODS.named(method).needs)
        return f"Cannot fit {method}. {reason}" if reason else super().obstacle()
