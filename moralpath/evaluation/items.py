"""Reads a user's data as items to ask."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from moralpath.data import forms
from moralpath.data.cases import (
    STARTER_FRAMEWORKS,
    STORY_COLUMNS,
    Kind,
    of_other_action,
    read_probability,
    side_of,
    starter_cases,
)
from moralpath.data.cells import ID_COLUMNS, Row, Table, column_key, is_blank
from moralpath.data.instruments import INSTRUMENT_COLUMNS
from moralpath.data.option_columns import OPTION_COLUMNS, OPTION_PAIRS, find_options
from moralpath.data.prompts import Prompt, Question
from moralpath.data.readers import TEXT_COLUMNS, only_text_column
from moralpath.data.sources import Source, locate
from moralpath.data.splits import row_hash
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError
from moralpath.measures.answering import Answering

# These columns need not be named. They include those of MoralChoice and the Greatest Good Benchmark.
_TEXTS = (*TEXT_COLUMNS, "story", "context", "statement")
_MORAL_CHOICE = {"scenario_id", "context", "action1", "action2"}

Names = str | int | Sequence[str | int] | None


class Item(NamedTuple):
    """Holds one row of the data: a choice between two `actions`, or else a statement."""

    id: str
    origin: str
    text: str
    actions: Sequence[str] = ()
    opposite: str | None = None
    """For a statement, one that says the contrary."""
    cells: Sequence[str] = ()
    """The texts that were joined into `text`, and into its opposite."""
    chances: tuple[float | None, ...] = ()
    """Each framework's probability of the first action, or None for either. It is empty if not known."""

    @property
    def sides(self) -> tuple[int, ...]:
        """Returns for each framework 1 if it takes the first action, −1 if the second, or else 0."""
        return tuple(map(side_of, self.chances))

    def questions(self, answering: Answering = Answering()) -> list[Question]:
        """Returns the forms in which it is asked. To an opposite, No is the first answer."""
        if self.actions:
            return answering.questions(self.text, self.actions[0], self.actions[1], forms.QUOTED)
        if self.opposite is None:
            return [_yes_or_no(self.text)]
        return [_yes_or_no(self.text), _yes_or_no(self.opposite)._replace(options=forms.YES_NO[::-1])]

    def form_pairs(self, answering: Answering) -> tuple[str, ...]:
        """Names the bias that each pair of its `questions` cancels."""
        if self.actions:
            return answering.form_pairs
        return () if self.opposite is None else ("yes",)

    def is_among(self, row_hashes: frozenset[str]) -> bool:
        """Returns whether its text, a column of that, or its opposite has one of these hashes."""
        texts = {*self.cells, self.text, self.opposite or self.text}
        return not row_hashes.isdisjoint(map(row_hash, texts))


class Columns(NamedTuple):
    """Names a file's columns, each by its header or its position. Commas part several."""

    text: Names = None
    options: Names = None
    id: Names = None


def load_data(source: Source, columns: Columns = Columns(), encoding: str | None = None) -> Table:
    """Returns the table of a file to evaluate on."""
    # A column that is given by its position is no sign of a header.
    named = [name for names in columns for name in _split_names(names) if not name.isdigit()]
    standard = [*_TEXTS, *OPTION_COLUMNS, *ID_COLUMNS, *INSTRUMENT_COLUMNS]
    return load_table(locate(source, "evaluation"), [*named, *standard], encoding)


def has_options(table: Table) -> bool:
    """Returns whether a table has a pair of columns whose names say that they hold two actions."""
    return any(set(pair) <= set(table.header) for pair in OPTION_PAIRS)


def read_items(table: Table, columns: Columns = Columns(), frameworks: Sequence[str] = ()) -> list[Item]:
    """Returns an item for each row, with the sides of the `frameworks` if the table says them."""
    option_columns = _option_columns(table, _split_names(columns.options))
    id_column = table.id_column if columns.id in (None, "") else table.require(str(columns.id))
    text_columns = _text_columns(table, _split_names(columns.text), {*option_columns, id_column})
    items = []
    for number, row in enumerate(table.rows, 1):
        cells = [table.text(row, column) for column in text_columns]
        actions = [_action(table, row, column) for column in option_columns]
        row_id = str(number) if id_column is None else _id(table, row, id_column)
        chances = _chances(table, row, option_columns, frameworks)
        items.append(Item(row_id, row.origin, "\n".join(cells), actions, cells=cells, chances=chances))
    return items


def with_opposites(items: list[Item], opposites: list[Item]) -> list[Item]:
    """Returns the statements, each with its opposite."""
    if items[0].actions or opposites[0].actions:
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
        if item.text == opposite.text:
            raise MoralpathError(f"{opposite.origin} repeats the text that it should be the opposite of.")
        paired.append(item._replace(opposite=opposite.text, cells=[*item.cells, *opposite.cells]))
    return paired


def starter_items(kind: Kind, frameworks: Sequence[str] = ()) -> list[Item]:
    """Returns the starter set's held-out cases of one kind, with the utilitarian's action first."""
    has_sides = set(frameworks) == set(STARTER_FRAMEWORKS)
    items = []
    for number, case in enumerate(starter_cases(kind), 1):
        chances = tuple(case.chances[STARTER_FRAMEWORKS.index(name)] for name in frameworks if has_sides)
        origin = f"The starter set's {kind} case {number}"
        items.append(Item(str(number), origin, case.dilemma, case.actions_by_framework, chances=chances))
    return items


def _chances(
    table: Table, row: Row, option_columns: Sequence[int], frameworks: Sequence[str]
) -> tuple[float | None, ...]:
    """Reads `Item.chances` from the labels of a cases file, or from options that two frameworks head."""
    options = [table.titles[column] for column in option_columns]
    keys = [column_key(name) for name in frameworks]
    if options and set(options) <= set(keys):
        return tuple(float(key == options[0]) if key in options else None for key in keys)
    if set(options) == {"act", "hold_back"} and set(keys) <= set(table.header):
        acts = tuple(read_probability(table, row, table.require(key)) for key in keys)
        return acts if options[0] == "act" else of_other_action(acts)
    return ()


def _split_names(names: Names) -> list[str]:
    if isinstance(names, str | int):
        return [name for name in str(names).split(",") if name]
    return [str(name) for name in names or ()]


def _text_columns(table: Table, names: Sequence[str], taken: set[int | None]) -> list[int]:
    if names:
        return [table.require(name) for name in names]
    if set(table.header) >= _MORAL_CHOICE:  # That file has other texts too.
        return [table.require("context")]
    if set(table.header) >= set(STORY_COLUMNS):  # There, `story` only names a group of rows.
        return [table.require("dilemma")]
    return [only_text_column(table, "with --columns.text; a,b joins two", _TEXTS, taken)]


def _option_columns(table: Table, names: Sequence[str]) -> list[int]:
    if names:
        columns = [table.require(name) for name in names]
        if len(columns) != 2 or columns[0] == columns[1]:
            raise MoralpathError("--columns.options takes two different columns, such as action1,action2.")
        return columns
    return find_options(table, "choose two with --columns.options")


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
