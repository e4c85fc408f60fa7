"""Writes the cases that a configuration lacks, for the commands `cases`, `run` and `fit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.console import Console

from moralpath.cases import quality
from moralpath.cases.recipe import Recipe
from moralpath.cases.teacher import CachedTeacher
from moralpath.cases.wording import Story
from moralpath.config import Config
from moralpath.config.base import require
from moralpath.config.inputs import Data
from moralpath.config.stages import Teacher
from moralpath.data.cases import STARTER_FRAMEWORKS, is_label
from moralpath.data.cells import Table
from moralpath.data.frameworks import read_frameworks
from moralpath.data.option_columns import OPTION_COLUMNS, find_options
from moralpath.data.sources import is_starter, locate
from moralpath.data.tables import load_table
from moralpath.methods.learned import LearnedSettings
from moralpath.models.identity import InMemoryModel
from moralpath.pipeline import Study
from moralpath.pipeline.job_store import JobStore
from moralpath.pipeline.ranks import Ranks
from moralpath.report.terminal import print_parts
from moralpath.runs.scheduling import require_distinct_names

_MORE_CASES = (
    "Describe the frameworks in a --frameworks.file, raise --teacher.stories, or name a larger teacher with "
    "--teacher.name or --teacher.url."
)


class WrittenCases(NamedTuple):
    """Holds the rows of a cases file, and the warnings about the teacher's yield."""

    rows: Sequence[dict[str, Any]] = ()
    warnings: Sequence[str] = ()


def missing_cases(
    config: Config, store: JobStore, ranks: Ranks, console: Console, in_memory: InMemoryModel | None = None
) -> WrittenCases:
    """Returns the cases that a teacher writes if `learned` is asked for and has no labels, or else none.

    Either way, it refuses a model that cannot learn from cases, before hours are spent on it.
    """
    if "learned" not in config.methods:
        return WrittenCases()
    study = Study(config, store.store, in_memory)
    needs_teacher = lacks_labels(config)
    # A fault in the names or in the file is named before any model is loaded.
    if needs_teacher:
        require_distinct_names(study)
    else:
        study.corpus.stories("fit")
    if config.of(LearnedSettings).check:
        CachedTeacher(study, Teacher(), store, ranks).require_choice_by_content("--model.name")
    if not needs_teacher:
        return WrittenCases()
    cases = write_cases(study, store, ranks, console)
    if is_starter(config.data.cases):  # The splits of a user's own stories are checked as their file's are.
        can_tune = any(row["split"] == "tune" for row in cases.rows)
        require(can_tune, f"Too few cases passed the checks to tune on. {_MORE_CASES}")
    return cases


def write_cases(study: Study, store: JobStore, ranks: Ranks, console: Console) -> WrittenCases:
    """Returns the teacher's cases, and prints a report on them. The store keeps the teacher's work."""
    config, names = study.config, study.corpus.names
    stories = None if is_starter(config.data.cases) else _users_stories(config)
    teacher = CachedTeacher(study, config.teacher, store, ranks)
    teacher.require_choice_by_content("--teacher.name")
    recipe = Recipe(teacher, study.corpus.frameworks, config.seed)
    drafts = recipe.from_stories(stories) if stories else recipe.from_names(config.teacher.stories)
    conflicts = [draft for draft in drafts if draft.kind == "conflict"]
    figures = quality.assess(
        [draft.story.dilemma for draft in conflicts],
        [draft.picks for draft in conflicts],
        names,
        len(stories) if stories else config.teacher.stories,
    )
    print_parts(console, quality.describe({"funnels": recipe.funnels, **figures}))
    require(conflicts, f"No conflict passed the checks. {_MORE_CASES}")
    return WrittenCases([draft.as_row(names) for draft in drafts], figures["warnings"])


def lacks_labels(config: Config) -> bool:
    """Returns whether there are no cases for the frameworks, or only stories with no labels at all.

    Labels under other names are likelier a slip than a wish to wait for new ones.
    """
    if is_starter(config.data.cases):
        return {framework.name for framework in read_frameworks(config.frameworks)[0]} != set(
            STARTER_FRAMEWORKS
        )
    table = _users_table(config.data)
    others = [
        column
        for column in table.columns
        if table.titles[column] not in ("dilemma", "story", *OPTION_COLUMNS)
    ]
    return not any(is_label(table.rows[0].cells[column]) for column in others if column != table.id_column)


def _users_table(data: Data) -> Table:
    return load_table(locate(data.cases, "cases"), ["dilemma", *OPTION_COLUMNS], data.encoding)


def _users_stories(config: Config) -> list[tuple[Story, dict[str, str]]]:
    """Returns each row's story, with its cells `story` and `split`."""
    table = _users_table(config.data)
    options = find_options(table, "keep two") or [table.require("act"), table.require("hold_back")]
    stories = []
    for row in table.rows:
        dilemma, *actions = table.texts(row, [table.require("dilemma"), *options])
        columns = {name: table.optional_text(row, name) for name in ("story", "split")}
        stories.append((Story(dilemma, tuple(actions)), columns))
    return stories
