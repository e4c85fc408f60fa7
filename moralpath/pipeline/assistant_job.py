"""Defines the base class of the jobs that ask a judge or a teacher."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from moralpath import engine
from moralpath.config import Model
from moralpath.config.stages import Judge, Teacher
from moralpath.models.identity import identify
from moralpath.pipeline.jobs import Job, Workbench
from moralpath.pipeline.study import Study, once_per_study


@dataclass(frozen=True, eq=False, kw_only=True)
class AssistantJob(Job):
    """Asks the job's model, or else a `server`, which is given by its URL and its model's name."""

    server: tuple[str, str | None] | None = None

    def assistant(self, workbench: Workbench) -> engine.Assistant:
        """Returns whom to ask."""
        return engine.ServedAssistant(*self.server) if self.server else engine.LocalAssistant(workbench.model)


@once_per_study
def assistant_arguments(study: Study, settings: Judge | Teacher) -> dict[str, Any]:
    """Returns a job's `server` or `model`. By default that is the run's own model, with no system prompt."""
    config = study.config
    if settings.url:
        return {"server": (settings.url, settings.name)}
    if settings.name:
        other = Model(settings.name, dtype=config.model.dtype, device_map=config.model.device_map)
        return {"model": identify(other, config.compute.accelerator, {})[0]}
    return {"model": replace(study.model, system="", max_prompt_tokens=None, shorten=False, lead=())}
