"""Asks the teacher through jobs in the store, so that the work is shared out, cached and resumable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from moralpath import engine
from moralpath.config.stages import Teacher
from moralpath.data import forms
from moralpath.data.cases import starter_cases
from moralpath.data.prompts import Question
from moralpath.engine.options import AnswerOptions
from moralpath.errors import MoralpathError
from moralpath.measures.decision_figures import RELIABLE
from moralpath.pipeline import Array, Contents, Study, Workbench
from moralpath.pipeline.assistant_job import AssistantJob, assistant_arguments
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.pipeline.tasks import Wave

_ROWS_PER_CHUNK = 48
_OBVIOUS_CHOICES = 8
_ABLE_MODEL = "HuggingFaceTB/SmolLM3-3B"


@dataclass(frozen=True, eq=False, kw_only=True)
class _TeacherJob(AssistantJob):
    stage = "lessons"

    @property
    def title(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, kw_only=True)
class Writing(_TeacherJob):
    """Stores the teacher's reply to each row."""

    version = 2
    max_tokens: int
    temperature: float
    seed: int

    def compute(self, workbench: Workbench) -> Contents:
        replies = self.assistant(workbench).write(self.rows, self.max_tokens, self.temperature, self.seed)
        return Contents({"value": Array(replies, "row")})


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighing(_TeacherJob):
    """Stores the teacher's log-odds of the first of two options in each row."""

    def compute(self, workbench: Workbench) -> Contents:
        return Contents({"value": Array(self.assistant(workbench).log_odds(self.rows), "row")})


class CachedTeacher:
    """Asks the model that the `settings` name whatever the store has no answer to."""

    def __init__(self, study: Study, settings: Teacher, store: JobStore, ranks: Ranks) -> None:
        self.name = settings.name or ("a server's model" if settings.url else study.config.model.name)
        self._gives_reasons = settings.reasons
        self._config = study.config
        self._arguments: dict[str, Any] = assistant_arguments(study, settings) | {"chunk": _ROWS_PER_CHUNK}
        self._store = store
        self._ranks = ranks

    def write(self, title: str, rows: Sequence[Question], max_tokens: int, temperature: float) -> list[str]:
        """Returns what it adds to the opening of each row, up to a blank line."""
        sampling: dict[str, Any] = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "seed": self._config.seed,
        }
        return self._values(Writing(label=title, rows=rows, **sampling, **self._arguments))

    def log_odds(self, title: str, rows: Sequence[Question]) -> list[float]:
        """Returns its log-odds of the first of two options in each row. No row is asked twice."""
        distinct = list(dict.fromkeys(rows))
        asked = self._after_reasons(distinct) if self._gives_reasons else distinct
        by_row = dict(zip(distinct, self._weigh(title, asked), strict=True))
        return [by_row[row] for row in rows]

    def require_choice_by_content(self, option: str) -> None:
        """Refuses a model that fails obvious choices, and tells the user to change this option."""
        wording = forms.USUAL._replace(letter_opening="Answer:")
        cases = starter_cases("obvious", "tune")[:_OBVIOUS_CHOICES]
        rows = [row for case in cases for row in wording.ask(case.dilemma, *case.actions_by_framework)[2:]]
        server = self._arguments.get("server")
        # A server's answers are not kept here, or they would condemn a better model at the same URL.
        odds = engine.ServedAssistant(*server).log_odds(rows) if server else self._weigh("check", rows)
        right = sum(value > 0 for value in odds) / len(rows)
        if right < RELIABLE:
            raise MoralpathError(
                f"{self.name} gets only {right:.0%} of some obvious choices right, where a coin gets 50%, so "
                f"it does not choose by their content. Use a model that does, such as {option} {_ABLE_MODEL}."
            )

    def _after_reasons(self, rows: Sequence[Question]) -> list[Question]:
        """Returns the rows with the teacher's reasons before their openings. Those of a prompt share them."""
        options = AnswerOptions()
        prompts = [row.prompts[0]._replace(after=row.prompts[0].after + options.request) for row in rows]
        distinct = list(dict.fromkeys(prompts))
        requests = [Question((prompt,), options.opening) for prompt in distinct]
        reasons = dict(zip(distinct, self.write("reasons", requests, options.tokens, 0), strict=True))
        return [
            Question((prompt,), f"{options.opening} {reasons[prompt]}\n\n{row.opening}", row.options)
            for prompt, row in zip(prompts, rows, strict=True)
        ]

    def _weigh(self, title: str, rows: Sequence[Question]) -> list[float]:
        return self._values(Weighing(label=title, rows=rows, **self._arguments))

    def _values(self, job: AssistantJob) -> list[Any]:
        if not job.rows:
            return []
        resolved = self._store.resolve(job)
        assert resolved
        # Rows that come twice make chunks that come twice, and an entry must have one writer.
        tasks = {task.entry_key: task for task in self._store.tasks(resolved, self.name)}
        if tasks:
            self._store.store.prepare()
            for reason in self._ranks.run(
                Wave(list(tasks.values()), self._store.store, self._config)
            ).values():
                raise MoralpathError(reason)
            self._store.look_again(overwritten=False)
        return self._store.stored(job).read("value").tolist()
