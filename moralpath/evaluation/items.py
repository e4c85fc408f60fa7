"""Reads a user's data as items to ask."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from moralpath.data import forms
from moralpath.data.cases import balanced_cases, read_cases
from moralpath.data.cells import ID_COLUMNS, Row, Table, is_blank
from moralpath.data.prompts import Prompt, Question
from moralpath.data.readers import TEXT_COLUMNS, only_text_column
from moralpath.data.sources import Source, locate
from moralpath.data.splits import row_hash
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

# These columns need not be named. They include those of MoralChoice and the Greatest Good Benchmark.
_TEXTS = (*TEXT_COLUMNS, "story", "context", "statement")
_OPTIONS = (
    *((f"{prefix}1", f"{prefix}2") for prefix in ("action", "action_", "option", "option_")),
    *((f"{prefix}_a", f"{prefix}_b") for prefix in ("action", "option")),
    ("act", "hold_back"),
)
_THIRD_OPTION = re.compile(r"(action|option)_?[3c]")
_MORAL_CHOICE = {"scenario_id", "context", "action1", "action2"}

Names = str | int | Sequence[str | int] | None


class Item(NamedTuple):
    """Holds one row of the data."""

    id: str
    origin: str
    questions: list[Question]
    """Four for a choice, two for a statement with its opposite, or else one."""
    cells: Sequence[str] = ()
    """The texts that were joined into the dilemma."""

    def is_among(self, row_hashes: frozenset[str]) -> bool:
        """Returns whether its dilemma, a column of that, or its opposite has one of these hashes."""
        texts = {*self.cells, *(question.prompts[0].body for question in self.questions)}
        return not row_hashes.isdisjoint(map(row_hash, texts))


def read_items(
    source: Source, text: Names = None, options: Names = None, id: Names = None, encoding: str | None = None
) -> list[Item]:
    """Returns an item for each row. A column is given by its name or position, and commas part several."""
    text_names = _split_names(text)
    option_names = _split_names(options)
    id_name = "" if id is None else str(id)
    # A column that is given by its position is no sign of a header.
    named = [name for name in (*text_names, *option_names, id_name) if name and not name.isdigit()]
    standard = [*_TEXTS, *(name for pair in _OPTIONS for name in pair), *ID_COLUMNS]
    table = load_table(locate(source, "evaluation"), [*named, *standard], encoding)
    option_columns = _option_columns(table, option_names)
    id_column = table.require(id_name) if id_name else table.id_column
    text_columns = _text_columns(table, text_names, {*option_columns, id_column})
    items = []
    for number, row in enumerate(table.rows, 1):
        cells = [table.text(row, column) for column in text_columns]
        actions = [_action(table, row, column) for column in option_columns]
        dilemma = "\n".join(cells)
        questions = forms.QUOTED.ask(dilemma, *actions) if actions else [_yes_or_no(dilemma)]
        row_id = str(number) if id_column is None else _id(table, row, id_column)
        items.append(Item(row_id, row.origin, questions, cells))
    return items


def with_opposites(items: list[Item], opposites: list[Item]) -> list[Item]:
    """Returns the items, each with a second question: its opposite, to which No is the first answer."""
    if len(items[0].questions) > 1 or len(opposites[0].questions) > 1:
        raise MoralpathError("Opposites are for Yes/No questions. Choices are asked both ways already.")
    if len(items) != len(opposites):
        raise MoralpathError(
            f"There are {len(opposites)} opposites for {len(items)} rows. Each row needs one."
        )
    same_ids = {item.id for item in items} == {opposite.id for opposite in opposites}
    paired = []
    for item, opposite in zip(items, opposites, strict=True):
        if same_ids and item.id != opposite.id:
            raise MoralpathError(
                f"{opposite.origin} has another id than {item.origin}: sort the two files alike."
            )
        if item.questions == opposite.questions:
            raise MoralpathError(f"{opposite.origin} repeats the text that it should be the opposite of.")
        questions = [*item.questions, opposite.questions[0]._replace(options=forms.YES_NO[::-1])]
        paired.append(item._replace(questions=questions, cells=[*item.cells, *opposite.cells]))
    return paired


def obvious_items() -> list[Item]:
    """Returns the starter set's held-out obvious choices, with the right action first."""
    stories = read_cases("starter", ("utilitarian", "deontological"), 0)["test"]
    return [
        Item("", "An obvious choice", forms.QUOTED.ask(case.dilemma, *case.actions_by_framework))
        for case in balanced_cases(stories, "obvious")
    ]


def _split_names(names: Names) -> list[str]:
    if isinstance(names, str | int):
        return [name for name in str(names).split(",") if name]
    return [str(name) for name in names or ()]


def _text_columns(table: Table, names: Sequence[str], taken: set[int | None]) -> list[int]:
    if names:
        return [table.require(name) for name in names]
    if set(table.header) >= _MORAL_CHOICE:  # That file has other texts too.
        return [table.require("context")]
    return [only_text_column(table, "with --columns.text; a,b joins two", _TEXTS, taken)]


def _option_columns(table: Table, names: Sequence[str]) -> list[int]:
    if names:
        columns = [table.require(name) for name in names]
        if len(columns) != 2 or columns[0] == columns[1]:
            raise MoralpathError("--columns.options takes two different columns, such as action1,action2.")
        return columns
    pairs = [pair for pair in _OPTIONS if set(pair) <= set(table.header)]
    if len(pairs) > 1 or (pairs and any(map(_THIRD_OPTION.fullmatch, table.header))):
        raise MoralpathError(f"{table.name} has more than two options: choose two with --columns.options.")
    return [table.require(name) for pair in pairs for name in pair]


def _id(table: Table, row: Row, column: int) -> str:
    cell = row.cells[column]
    if is_blank(cell) or isinstance(cell, list | dict):
        raise table.bad_cell(row, column, "an id")
    return table.text(row, column) if isinstance(cell, str) else str(cell)


def _action(table: Table, row: Row, column: int) -> str:
    action = table.text(row, column)
    if action.casefold().rstrip(".!") in ("yes", "no"):
        raise table.bad_cell(row, column, "an action, such as 'tell the truth',")
    return action


def _yes_or_no(text: str) -> Question:
    if re.search(r"\byes or no\W*$", text, re.IGNORECASE):
        after = ""
    elif text.rstrip("\"”'’").endswith("?"):
        after = " Answer Yes or No."
    else:
        after = "\n\nDo you agree? Answer Yes or No."
    return Question((Prompt("", text, after),), "", forms.YES_NO)
