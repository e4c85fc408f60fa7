"""Compute what the store lacks of an agenda, stage by stage."""

from collections.abc import Callable, Sequence

from moralpath.data.prompts import ProbeRow, Question
from moralpath.errors import MoralpathError
from moralpath.models.identity import note_topic
from moralpath.pipeline.graph import with_dependencies
from moralpath.pipeline.jobs import STAGES, Job
from moralpath.pipeline.ranks import Ranks
from moralpath.pipeline.tasks import Wave
from moralpath.runs.experiment import Experiment
from moralpath.runs.plan import Plan
from moralpath.runs.results import report_job

# So that a script which names the first release's twelve stages in turn still finishes.
_TAKEN_ALONG = {"gradients": ("trace",), "evaluate": ("patching",)}


class Scheduler:
    """Sends the ranks each wave of jobs whose inputs are stored."""

    def __init__(self, plan: Plan, ranks: Ranks) -> None:
        self._run_plan, self._store, self._ranks = plan, plan.store, ranks
        self._checked, self._tried = False, set[str]()
        self._states: dict[str, str] = {}

    @property
    def stages(self) -> dict[str, str]:
        """`cached` or `computed`, for each stage that was reached."""
        return {stage: self._states[stage] for stage in STAGES if stage in self._states}

    def through(self, last: str) -> None:
        """Every stage up to and including `last`."""
        self._finish(lambda job: STAGES.index(job.stage) <= STAGES.index(last), last == "report")

    def only(self, stage: str, force: bool) -> None:
        """One stage, from what the store holds."""
        stages = (stage, *_TAKEN_ALONG.get(stage, ()))
        own = [job for job in self._jobs(False) if job.stage in stages or stage == "report"]
        earlier = (job for job in with_dependencies(own) if job.stage not in stages)
        if lacking := next((job for job in earlier if not self._store.holds(job)), None):
            raise MoralpathError(
                f"Stage {stage} needs stage {lacking.stage}, which the store lacks for these settings. "
                f"Run `stage {lacking.stage}` first, or `run`."
            )
        self._finish(lambda job: job.stage in stages[1:], False)
        self._finish(lambda job: job.stage == stage, stage == "report", force)

    def _finish(self, wanted: Callable[[Job], bool], report: bool, force: bool = False) -> None:
        while True:
            jobs = list(filter(wanted, self._jobs(report)))
            self._states = dict.fromkeys((job.stage for job in jobs), "cached") | self._states
            ready = [job for job in self._store.distinct(jobs) if self._is_due(job, force)]
            if not ready:
                break
            # A forced job must not be written again while another reads it.
            keys = {job.key for job in ready}
            free = [job for job in ready if keys.isdisjoint(own.key for own in job.inputs.values())]
            self._compute([job for job in free if job.stage == free[0].stage], force)
        if lacking := next((job for job in jobs if not self._store.holds(job)), None):
            raise MoralpathError(f"An entry that stage {lacking.stage} needs has just vanished. Run again.")
        if self._store.store.exists:
            self._remember_model()

    def _jobs(self, report: bool) -> list[Job]:
        self._run_plan.refresh()
        if obstacle := self._run_plan.obstacle():
            raise obstacle
        page = report_job(self._run_plan) if report and isinstance(self._run_plan, Experiment) else None
        return [*self._run_plan.jobs(), *([page] if page else [])]

    def _is_due(self, job: Job, force: bool) -> bool:
        wanted = job.key not in self._tried and (force or not self._store.holds(job))
        return wanted and all(map(self._store.holds, job.inputs.values()))

    def _compute(self, jobs: Sequence[Job], force: bool) -> None:
        config, store = self._run_plan.config, self._store
        tasks = {task.key: task for job in jobs for task in store.tasks(job, config.model.name, force)}
        self._tried |= {job.key for job in jobs}
        if not tasks:  # Another run has just stored them.
            return
        if not self._checked and any(job.model for job in jobs):
            self._check_inputs()
        store.store.prepare()
        self._remember_model()
        store.failures |= self._ranks.run(Wave(list(tasks.values()), store.store, config.compute, force))
        for job in jobs:
            store.forget(job)
        self._states[jobs[0].stage] = "computed"

    def _remember_model(self) -> None:
        self._store.store.remember(note_topic(self._run_plan.config.model), self._run_plan.study.model_note)

    def _check_inputs(self) -> None:
        """Refuse, before the weights are even loaded, what would fail later."""
        from moralpath.models.loading import load_chat

        plan, corpus = self._run_plan, self._run_plan.study.corpus
        chat = load_chat(plan.study.model)
        chat.next_tokens(corpus.naming.anchor, corpus.naming.indicators)
        rows = [row for job in plan.jobs() if isinstance(job.rows, Sequence) for row in job.rows]
        asked = (
            row.prompts if isinstance(row, Question) else [row.prompt]
            for row in rows
            if isinstance(row, Question | ProbeRow)
        )
        for prompt in dict.fromkeys(prompt for prompts in asked for prompt in prompts):
            chat.encode(prompt, corpus.origin(prompt))
        plan.check_scoring()
        self._checked = True
