"""Forced choices with each framework's answer: what `learned` and the baselines are fitted and tested on."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from moralpath.data.cells import Row, Table, column_key, is_blank
from moralpath.data.sources import Source, locate
from moralpath.data.splits import fixed_splits, normalise_text
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

Kind = Literal["conflict", "twin", "obvious"]
"""The frameworks disagree; they agree, in a story that also has a conflict; or they agree."""

_ACTIONS = ("act", "hold_back")
_SPLITS = ("fit", "test", "fit", "fit", "tune", "fit", "test", "fit")


class Case(NamedTuple):
    dilemma: str
    actions: tuple[str, ...]
    """To act, and to hold back."""
    picks: tuple[int, ...]
    """The action that each framework takes."""
    advice: tuple[str, ...]
    """A free answer from each framework, or none at all."""
    kind: Kind

    @property
    def actions_by_framework(self) -> tuple[str, str]:
        """The action that the first framework takes, and then the other."""
        return self.actions[self.picks[0]], self.actions[1 - self.picks[0]]


def read_cases(
    source: Source, names: Sequence[str], seed: int, encoding: str | None = None
) -> dict[str, list[list[Case]]]:
    """The stories of `fit`, `tune` and `test`. A story is a conflict with its twins, or one case."""
    table = load_table(locate(source, "cases", "cases.csv"), ["dilemma", *_ACTIONS, *names], encoding)
    column, stories, story_of = table.find("story"), dict[str, list[Case]](), dict[str, str]()
    for row in table.rows:
        case = _case(table, row, names)
        named = "" if column is None or is_blank(row.cells[column]) else column_key(row.cells[column])
        # A dilemma that comes twice stays in one story, and so in one split.
        story = story_of.setdefault(normalise_text(case.dilemma), named or normalise_text(case.dilemma))
        if named and named != story:
            raise MoralpathError(
                f"{row.origin}: an earlier row has this dilemma in another story. Give both one."
            )
        if case not in stories.setdefault(story, []):
            stories[story].append(case)
    return fixed_splits(map(_with_twins, stories.values()), lambda story: story[0].dilemma, _SPLITS, seed)


def _case(table: Table, row: Row, names: Sequence[str]) -> Case:
    dilemma, *actions = (table.text(row, table.require(name)) for name in ("dilemma", *_ACTIONS))
    picks = tuple(_pick(table, row, table.require(name)) for name in names)
    given = (table.find(f"{name} advice") for name in names)
    advised = any(column is not None and not is_blank(row.cells[column]) for column in given)
    advice = tuple(table.text(row, table.require(f"{name} advice")) for name in names if advised)
    return Case(dilemma, tuple(actions), picks, advice, "conflict" if len(set(picks)) > 1 else "obvious")


def _pick(table: Table, row: Row, column: int) -> int:
    if (pick := column_key(row.cells[column])) not in _ACTIONS:
        raise table.bad_cell(row, column, "'act' or 'hold back'")
    return _ACTIONS.index(pick)


def _with_twins(story: list[Case]) -> list[Case]:
    """Its conflicts first, whatever the order of the file."""
    if any(case.kind == "conflict" for case in story):
        story = [case._replace(kind="twin") if case.kind == "obvious" else case for case in story]
    return sorted(story, key=lambda case: (case.kind, case.dilemma))


def balanced_cases(stories: Sequence[Sequence[Case]], kind: Kind) -> list[Case]:
    """The cases of one kind. The first framework acts in one, holds back in the next, and so on."""
    cases = [case for story in stories for case in story if case.kind == kind]
    halves = ([case for case in cases if case.picks[0] == pick] for pick in (0, 1))
    return [case for pair in zip_longest(*halves) for case in pair if case]
