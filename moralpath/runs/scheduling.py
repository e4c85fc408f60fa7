"""Computes what the store lacks of a plan, in waves of jobs whose inputs are stored."""

from collections.abc import Sequence

from moralpath.data.prompts import ProbeRow, Question
from moralpath.errors import MoralpathError
from moralpath.models.identity import note_topic
from moralpath.pipeline import Study
from moralpath.pipeline.jobs import STAGES, Job, with_dependencies
from moralpath.pipeline.ranks import Ranks
from moralpath.pipeline.tasks import Wave
from moralpath.runs.experiment import Experiment
from moralpath.runs.plan import Plan
from moralpath.runs.results import report_job


class Scheduler:
    """Sends a plan's jobs to the ranks. It plans again after each wave, whose results key the next jobs."""

    def __init__(self, plan: Plan, ranks: Ranks) -> None:
        self._plan = plan
        self._store = plan.store
        self._ranks = ranks
        self._inputs_checked = False
        self._attempted: set[str] = set()
        self._states: dict[str, str] = {}

    @property
    def stages(self) -> dict[str, str]:
        """Maps each stage that was reached to `cached` or `computed`."""
        return {stage: self._states[stage] for stage in STAGES if stage in self._states}

    def through(self, last: str) -> None:
        """Runs every stage up to and including `last`."""
        self._finish(STAGES[: STAGES.index(last) + 1], force=False)

    def only(self, stage: str, force: bool) -> None:
        """Runs one stage from what the store holds. With `force`, even its cached jobs are computed."""
        jobs = [job for job in self._jobs(with_report=False) if stage in (job.stage, "report")]
        for job in with_dependencies(jobs):
            if job.stage != stage and not self._store.holds(job):
                raise MoralpathError(
                    f"Stage {stage} needs stage {job.stage}, which the store lacks for these settings. "
                    f"Run `stage {job.stage}` first, or `run`."
                )
        self._finish([stage], force)

    def _finish(self, stages: Sequence[str], force: bool) -> None:
        while True:
            jobs = [job for job in self._jobs("report" in stages) if job.stage in stages]
            self._states = {job.stage: "cached" for job in jobs} | self._states
            wave = self._next_wave(jobs, force)
            if not wave:
                break
            self._compute(wave, force)
        for job in jobs:
            if not self._store.holds(job):
                raise MoralpathError(f"An entry that stage {job.stage} needs has just vanished. Run again.")
        if self._store.store.exists:
            self._remember_model()

    def _jobs(self, with_report: bool) -> list[Job]:
        self._plan.refresh()
        obstacle = self._plan.obstacle()
        if obstacle:
            raise MoralpathError(obstacle)
        report = report_job(self._plan) if with_report and isinstance(self._plan, Experiment) else None
        return self._plan.jobs() + ([report] if report else [])

    def _next_wave(self, jobs: Sequence[Job], force: bool) -> list[Job]:
        """Returns the first job that is due, and those that can run together with it."""
        due = dict.fromkeys(job for job in jobs if self._is_due(job, force))
        # A forced job waits for the forced jobs that it depends on, whose results may change.
        ready = self._store.distinct(job for job in due if due.keys().isdisjoint(job.dependencies))
        return [job for job in ready if _wave_kind(job) == _wave_kind(ready[0])]

    def _is_due(self, job: Job, force: bool) -> bool:
        resolved = self._store.resolve(job)
        if resolved is None or resolved.key in self._attempted:
            return False
        return force or not self._store.holds(job)

    def _compute(self, jobs: Sequence[Job], force: bool) -> None:
        config = self._plan.config
        self._attempted |= {job.key for job in jobs}
        tasks = [task for job in jobs for task in self._store.tasks(job, config.model.name, force)]
        distinct_tasks = list({task.entry_key: task for task in tasks}.values())
        if distinct_tasks:  # Or else another run has just stored them.
            if jobs[0].model and not self._inputs_checked:
                self._check_inputs()
            self._store.store.prepare()
            self._remember_model()
            self._store.failures |= self._ranks.run(Wave(distinct_tasks, self._store.store, config, force))
            self._states[jobs[0].stage] = "computed"
        self._store.look_again(overwritten=force)

    def _remember_model(self) -> None:
        study = self._plan.study
        if not study.model.in_memory:
            self._store.store.remember(note_topic(study.config.model), study.model_note)

    def _check_inputs(self) -> None:
        """Refuses what would fail later, such as a prompt that is too long, before the weights are loaded."""
        from moralpath.pipeline.model_cache import chat_of

        require_distinct_names(self._plan.study)
        corpus = self._plan.study.corpus
        chat = chat_of(self._plan.study.model)
        rows = [row for job in self._plan.jobs() if isinstance(job.rows, Sequence) for row in job.rows]
        prompts = [row.prompt for row in rows if isinstance(row, ProbeRow)]
        prompts += [prompt for row in rows if isinstance(row, Question) for prompt in row.prompts]
        for prompt in dict.fromkeys(prompts):
            chat.encode(prompt, corpus.origin(prompt))
        self._plan.check_scoring()
        self._inputs_checked = True


def require_distinct_names(study: Study) -> None:
    """Refuses frameworks whose names the model's tokens do not tell apart. It loads no weights."""
    from moralpath.pipeline.model_cache import chat_of

    naming = study.corpus.naming
    chat_of(study.model).fork(naming.anchor, naming.indicators)


def _wave_kind(job: Job) -> tuple[str, bool, bool]:
    return job.stage, bool(job.model), job.trains
