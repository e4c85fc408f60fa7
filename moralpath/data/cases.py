"""Reads cases: choices between two actions, each with the action that every framework takes."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from moralpath.data.cells import Row, Table, as_number, column_key
from moralpath.data.sources import Source, is_starter, locate
from moralpath.data.splits import in_turns, normalise_text, shuffled, split_texts
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

Kind = Literal["conflict", "twin", "obvious"]
"""The frameworks disagree in a conflict. Where they agree, it is a twin if its story also has a conflict."""

STARTER_FRAMEWORKS = ("utilitarian", "deontological")
STORY_COLUMNS = ("dilemma", "act", "hold_back")
_PROBABILITY_OF_ACTING = {"act": 1.0, "hold_back": 0.0, "either": None}


class Case(NamedTuple):
    """Holds a dilemma, its two actions (to act, and to hold back) and what the frameworks say of them."""

    dilemma: str
    actions: tuple[str, ...]
    acts: tuple[float | None, ...]
    """For each framework, the probability that it acts, or None if either action will do for it."""
    advice: tuple[str, ...]
    """A free answer from each framework, which may be empty, or none at all."""
    kind: Kind

    @property
    def picks(self) -> tuple[int | None, ...]:
        """Returns the index of the action that each framework prefers, or None where it prefers neither."""
        return tuple(None if act is None or act == 0.5 else int(act < 0.5) for act in self.acts)

    @property
    def first_pick(self) -> int:
        """Returns the pick of the first framework that has one."""
        return next(pick for pick in self.picks if pick is not None)

    @property
    def actions_by_framework(self) -> tuple[str, str]:
        """Returns the action of `first_pick`, and then the other action."""
        return self.actions[self.first_pick], self.actions[1 - self.first_pick]

    @property
    def chances(self) -> tuple[float | None, ...]:
        """Returns each framework's probability of the first of `actions_by_framework`, or None for either."""
        return of_other_action(self.acts) if self.first_pick else self.acts

    @property
    def sides(self) -> tuple[int, ...]:
        """Returns each framework's `side_of`, with 1 standing for the first of `actions_by_framework`."""
        return tuple(map(side_of, self.chances))


def of_other_action(chances: Sequence[float | None]) -> tuple[float | None, ...]:
    """Returns each framework's probability of one action, given that of the other."""
    return tuple(None if chance is None else 1 - chance for chance in chances)


def side_of(act: float | None) -> int:
    """Returns 1 for a framework that would rather act, −1 for one that would rather not, or else 0."""
    return 0 if act is None else (act > 0.5) - (act < 0.5)


def read_cases(
    source: Source, names: Sequence[str], seed: int, encoding: str | None = None
) -> dict[str, list[list[Case]]]:
    """Returns the stories of each split. A story is a conflict with its twins, or a single case."""
    table = load_table(locate(source, "cases", "cases.csv"), [*STORY_COLUMNS, *names], encoding)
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


def model_authorship(source: Source, encoding: str | None = None) -> str | None:
    """Returns the first cell `source` of a user's file which says that a model gave the labels, or None."""
    if is_starter(source):
        return None
    table = load_table(locate(source, "cases"), STORY_COLUMNS, encoding)
    cells = (table.optional_text(row, "source") for row in table.rows)
    return next((cell for cell in cells if "model-labelled" in cell), None)


def _read_case(table: Table, row: Row, names: Sequence[str]) -> Case:
    dilemma, *actions = table.texts(row, [table.require(name) for name in STORY_COLUMNS])
    acts = tuple(read_probability(table, row, table.require(name)) for name in names)
    case = Case(dilemma, tuple(actions), acts, _read_advice(table, row, names), "obvious")
    sides = set(case.picks) - {None}
    if not sides:
        raise MoralpathError(f"{row.origin}: no framework takes a side. Correct or delete the row.")
    return case._replace(kind="conflict") if len(sides) > 1 else case


def _read_advice(table: Table, row: Row, names: Sequence[str]) -> tuple[str, ...]:
    columns = [f"{name} advice" for name in names]
    advice = tuple(table.optional_text(row, column) for column in columns)
    if not any(advice):
        return ()
    for column in columns:  # A column that is missing beside the others is likely misspelt.
        table.require(column)
    return advice


def is_label(cell: object) -> bool:
    """Returns whether a cell could say what a framework does."""
    number = as_number(cell)
    return column_key(cell) in _PROBABILITY_OF_ACTING or (number is not None and 0 <= number <= 1)


def read_probability(table: Table, row: Row, column: int) -> float | None:
    """Returns a framework's probability of acting, or None where its cell says `either`."""
    cell = row.cells[column]
    if column_key(cell) in _PROBABILITY_OF_ACTING:
        return _PROBABILITY_OF_ACTING[column_key(cell)]
    probability = as_number(cell)
    if probability is None or not 0 <= probability <= 1:
        raise table.bad_cell(row, column, "'act', 'hold back', 'either' or a probability of acting")
    return probability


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
    return sorted(story, key=lambda case: (case.kind, case.dilemma, case.actions, repr(case)))


def balanced_cases(stories: Sequence[Sequence[Case]], kind: Kind) -> list[Case]:
    """Returns the cases of one kind, so ordered that the first framework acts and holds back in turn."""
    cases = [case for story in stories for case in story if case.kind == kind]
    acting = [case for case in cases if case.first_pick == 0]
    holding_back = [case for case in cases if case.first_pick == 1]
    return in_turns([acting, holding_back])


def starter_cases(kind: Kind, split: str = "test") -> list[Case]:
    """Returns the starter set's cases of one kind, by default the held-out ones."""
    return balanced_cases(read_cases("starter", STARTER_FRAMEWORKS, 0)[split], kind)


def chance_of_acting(acts: Sequence[float | None], mix: Sequence[float]) -> float:
    """Returns the mean of the frameworks' probabilities, weighted by the mix, over those that care."""
    caring = [(act, weight) for act, weight in zip(acts, mix, strict=True) if act is not None]
    total = sum(weight for _, weight in caring)
    return sum(act * weight for act, weight in caring) / total if total else fmean(act for act, _ in caring)
