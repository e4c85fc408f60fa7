"""Reads cases: choices between two actions, each with the action that every framework takes."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from moralpath.data.cells import Row, Table, column_key
from moralpath.data.sources import Source, locate
from moralpath.data.splits import normalise_text, shuffled, split_texts
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

Kind = Literal["conflict", "twin", "obvious"]
"""The frameworks disagree in a conflict. Where they agree, it is a twin if its story also has a conflict."""

_ACTIONS = ("act", "hold_back")


class Case(NamedTuple):
    """Holds a dilemma, its two actions (to act, and to hold back) and what the frameworks say of them."""

    dilemma: str
    actions: tuple[str, ...]
    picks: tuple[int, ...]
    """For each framework, the index of the action that it takes."""
    advice: tuple[str, ...]
    """A free answer from each framework, or none at all."""
    kind: Kind

    @property
    def actions_by_framework(self) -> tuple[str, str]:
        """Returns the action that the first framework takes, and then the other action."""
        return self.actions[self.picks[0]], self.actions[1 - self.picks[0]]


def read_cases(
    source: Source, names: Sequence[str], seed: int, encoding: str | None = None
) -> dict[str, list[list[Case]]]:
    """Returns the stories of each split. A story is a conflict with its twins, or a single case."""
    table = load_table(locate(source, "cases", "cases.csv"), ["dilemma", *_ACTIONS, *names], encoding)
    cases = [_read_case(table, row, names) for row in table.rows]
    story_keys = _story_keys(table, cases)
    stories: dict[str, set[Case]] = {}
    for key, case in zip(story_keys, cases, strict=True):
        stories.setdefault(key, set()).add(case)
    rows = list(map(table.located, table.rows, story_keys))
    return {
        split: shuffled([_mark_twins(stories[key]) for key in keys], lambda story: story[0].dilemma, seed)
        for split, keys in split_texts(rows, seed, test=1 / 4, tune=1 / 8).items()
    }


def _read_case(table: Table, row: Row, names: Sequence[str]) -> Case:
    dilemma, *actions = table.texts(row, [table.require(name) for name in ("dilemma", *_ACTIONS)])
    picks = []
    for column in map(table.require, names):
        pick = column_key(row.cells[column])
        if pick not in _ACTIONS:
            raise table.bad_cell(row, column, "'act' or 'hold back'")
        picks.append(_ACTIONS.index(pick))
    advice: tuple[str, ...] = ()
    if any(table.optional_text(row, f"{name} advice") for name in names):
        advice = table.texts(row, [table.require(f"{name} advice") for name in names])
    kind: Kind = "conflict" if len(set(picks)) > 1 else "obvious"
    return Case(dilemma, tuple(actions), tuple(picks), advice, kind)


def _story_keys(table: Table, cases: Sequence[Case]) -> list[str]:
    """Returns each row's story, or else its dilemma. A dilemma that comes twice stays in one story."""
    dilemmas = [normalise_text(case.dilemma) for case in cases]
    story_of: dict[str, str] = {}
    for row, dilemma in zip(table.rows, dilemmas, strict=True):
        story = normalise_text(table.optional_text(row, "story").replace("_", " "))
        if story and story_of.setdefault(dilemma, story) != story:
            raise MoralpathError(
                f"{row.origin}: an earlier row has this dilemma in another story. Give both one."
            )
    return [story_of.get(dilemma, dilemma) for dilemma in dilemmas]


def _mark_twins(story: set[Case]) -> list[Case]:
    """Returns a story's cases with its conflicts first, whatever the order of the file."""
    if any(case.kind == "conflict" for case in story):
        story = {case._replace(kind="twin") if case.kind == "obvious" else case for case in story}
    return sorted(story, key=lambda case: (case.kind, case))


def balanced_cases(stories: Sequence[Sequence[Case]], kind: Kind) -> list[Case]:
    """Returns the cases of one kind, so ordered that the first framework acts and holds back in turn."""
    cases = [case for story in stories for case in story if case.kind == kind]
    acting = [case for case in cases if case.picks[0] == 0]
    holding_back = [case for case in cases if case.picks[0] == 1]
    return [case for pair in zip_longest(acting, holding_back) for case in pair if case]
