"""Compute what a plan lacks, stage by stage."""

from moralpath.errors import MoralpathError
from moralpath.loops.executor import Executor
from moralpath.loops.tasks import Wave
from moralpath.models.identity import topic
from moralpath.pipeline.fitting import Pending
from moralpath.pipeline.graph import Job, with_inputs
from moralpath.pipeline.plan import Plan
from moralpath.stages import STAGES

_NEEDS_BRANCH_POINTS = list(STAGES)[list(STAGES).index("branches") + 1 :]
# What these find decides the keys of later jobs.
_REVEALING = ("weights", "branches")


class Running:
    def __init__(self, plan: Plan, executor: Executor) -> None:
        self._plan, self._executor, self._checked = plan, executor, False
        self.stages: dict[str, str] = {}
        """`cached` or `computed`, for each stage that was reached."""

    def through(self, last: str) -> None:
        """Every stage up to and including `last`."""
        jobs = self._plan.jobs()
        for stage in list(STAGES)[: list(STAGES).index(last) + 1]:
            self._compute(stage, self._of_stage(stage, jobs))
            # Even when it was cached: another run may have stored it since the jobs were described.
            if stage in _REVEALING:
                jobs = self._plan.jobs()

    def only(self, stage: str, force: bool) -> None:
        """One stage, from what the store holds."""
        plan, jobs = self._plan, self._plan.jobs()
        later = stage in _NEEDS_BRANCH_POINTS and stage != "gradients"
        # A stage's own jobs may be still undescribed, for want of what a revealing stage finds.
        needed = [job for job in jobs if job.stage in _REVEALING and later]
        needed += [plan.fitting.weights] if stage in ("probes", "branches") else []
        needed += (
            jobs
            if stage == "report"
            else [i for job in jobs if job.stage == stage for i in job.inputs.values()]
        )
        if missing := [job for job in needed if not plan.cache.holds(job)]:
            first = next(job for job in with_inputs(missing) if not plan.cache.holds(job))
            raise MoralpathError(
                f"Stage {stage} needs stage {first.stage}, which the store lacks for these settings. "
                f"Run `stage {first.stage}` first, or `run`."
            )
        self._compute(stage, self._of_stage(stage, jobs), force)

    def _of_stage(self, stage: str, jobs: list[Job]) -> list[Job]:
        if self._plan.obstacle and stage in _NEEDS_BRANCH_POINTS:
            raise self._plan.obstacle
        try:
            return [self._plan.report()] if stage == "report" else [job for job in jobs if job.stage == stage]
        except Pending as pending:
            raise MoralpathError(
                f"An entry of stage {pending.job.stage} has just vanished. Run again."
            ) from pending

    def _compute(self, stage: str, jobs: list[Job], force: bool = False) -> None:
        plan, store = self._plan, self._plan.cache.store
        tasks = {
            task.key: task for job in jobs for task in plan.cache.tasks(job, plan.config.model.name, force)
        }
        if tasks:
            if not self._checked and any(task.needs_model for task in tasks.values()):
                plan.check_inputs()
                self._checked = True
            store.prepare()
        if tasks or store.exists:
            store.remember(topic(plan.config.model), plan.model_note)
        if tasks:
            self._executor.run(Wave(list(tasks.values()), store, plan.model, plan.config.compute, force))
        if jobs:
            self.stages[stage] = "computed" if tasks else "cached"
