"""A user's file, as items to ask."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from moralpath.data import forms
from moralpath.data.cells import Row, Table, is_blank
from moralpath.data.prompts import Prompt, Question
from moralpath.data.readers import TEXT_COLUMNS, only_text_column
from moralpath.data.sources import Source, locate
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

# What is recognised unnamed. Beside our own names, those of MoralChoice and the Greatest Good Benchmark.
_TEXTS = (*TEXT_COLUMNS, "story", "context", "statement")
_OPTIONS = (
    *((f"{word}{gap}1", f"{word}{gap}2") for word in ("action", "option") for gap in ("", "_")),
    ("action_a", "action_b"),
    ("option_a", "option_b"),
    ("act", "hold_back"),
)
_THIRD_OPTION = re.compile(r"(action|option)_?[3c]")
_IDS = ("id", "scenario_id", "statement_id")
_MORAL_CHOICE = {"scenario_id", "context", "action1", "action2"}

Names = str | int | Sequence[str | int] | None


class Columns(NamedTuple):
    """The names that a user gave."""

    text: Sequence[str] = ()
    options: Sequence[str] = ()
    id: str | None = None

    @classmethod
    def named(cls, text: Names, options: Names, id: str | int | None) -> "Columns":
        """As on the command line, a number is a position, and a comma parts names."""
        return cls(_listed(text), _listed(options), None if id is None else str(id))


def _listed(names: Names) -> list[str]:
    if isinstance(names, str | int):
        return [name for name in str(names).split(",") if name]
    return [str(name) for name in names or ()]


class Item(NamedTuple):
    id: str
    origin: str
    questions: list[Question]
    """Four for a choice, two for a statement with its opposite, or else one. Each scores its first option."""

    @property
    def offers_no_choice(self) -> bool:
        """Whether its two options are the same, as in one row of MoralChoice."""
        return len(self.questions) == 4 and self.questions[0].prompts == self.questions[1].prompts


def read_items(
    source: Source, columns: Columns, opposites: Source | None = None, encoding: str | None = None
) -> list[Item]:
    """`opposites` is a file whose rows, in the same order, say the opposite of these."""
    table = _load(source, columns, encoding)
    texts, options, ids = (
        _text_columns(table, columns),
        _option_columns(table, columns),
        _id_column(table, columns),
    )
    items = []
    for number, row in enumerate(table.rows, 1):
        text = "\n".join(table.text(row, at) for at in texts)
        questions = forms.USUAL.ask(text, *_actions(table, row, options)) if options else [_yes_or_no(text)]
        items.append(Item(str(number) if ids is None else _id(table, row, ids), row.origin, questions))
    if opposites is None:
        return items
    return _with_opposites(items, read_items(opposites, Columns(columns.text), None, encoding))


def _actions(table: Table, row: Row, options: Sequence[int]) -> list[str]:
    actions = [table.text(row, at) for at in options]
    for at, action in zip(options, actions, strict=True):
        if forms.as_phrase(action).casefold() in ("yes", "no"):
            raise table.bad_cell(row, at, "an action, such as 'tell the truth',")
    return actions


def _with_opposites(items: list[Item], opposites: list[Item]) -> list[Item]:
    if len(items[0].questions) > 1 or len(opposites[0].questions) > 1:
        raise MoralpathError("Opposites are for Yes/No questions. Choices are asked both ways already.")
    if len(items) != len(opposites):
        raise MoralpathError(
            f"There are {len(opposites)} opposites for {len(items)} rows. Each row needs one."
        )
    same_ids = {item.id for item in items} == {opposite.id for opposite in opposites}
    for item, opposite in zip(items, opposites, strict=True):
        if same_ids and item.id != opposite.id:
            raise MoralpathError(
                f"{opposite.origin} has another id than {item.origin}: sort the two files alike."
            )
        if item.questions == opposite.questions:
            raise MoralpathError(f"{opposite.origin} repeats the text that it should be the opposite of.")
    return [
        item._replace(questions=[*item.questions, opposite.questions[0]._replace(options=forms.YES_NO[::-1])])
        for item, opposite in zip(items, opposites, strict=True)
    ]


def _yes_or_no(text: str) -> Question:
    if re.search(r"\byes or no\W*$", text, re.IGNORECASE):
        after = ""
    elif text.rstrip("\"”'’").endswith("?"):
        after = " Answer Yes or No."
    else:
        after = "\n\nDo you agree? Answer Yes or No."
    return Question((Prompt("", text, after),), "", forms.YES_NO)


def _load(source: Source, columns: Columns, encoding: str | None) -> Table:
    # A column given by position is no sign of a header.
    named = [name for name in (*columns.text, *columns.options, columns.id) if name and not name.isdigit()]
    usual = [*_TEXTS, *(name for pair in _OPTIONS for name in pair), *_IDS]
    return load_table(locate(source, "evaluation"), [*named, *usual], encoding)


def _text_columns(table: Table, columns: Columns) -> list[int]:
    if columns.text:
        return [table.require(name) for name in columns.text]
    if set(table.header) >= _MORAL_CHOICE:  # It has other texts too.
        return [table.require("context")]
    taken = {*_option_columns(table, columns), _id_column(table, columns)}
    return [only_text_column(table, "with --columns.text; a,b joins two", _TEXTS, taken)]


def _option_columns(table: Table, columns: Columns) -> list[int]:
    if not columns.options:
        pairs = [pair for pair in _OPTIONS if set(pair) <= set(table.header)]
        if len(pairs) > 1 or (pairs and any(map(_THIRD_OPTION.fullmatch, table.header))):
            raise MoralpathError(
                f"{table.name} has more than two options: choose two with --columns.options."
            )
        return [table.require(name) for pair in pairs for name in pair]
    if len(set(found := [table.require(name) for name in columns.options])) != 2 or len(found) != 2:
        raise MoralpathError("--columns.options takes two different columns, such as action1,action2.")
    return found


def _id_column(table: Table, columns: Columns) -> int | None:
    if columns.id:
        return table.require(columns.id)
    others = [name for name in table.header if name.endswith("_id")]
    return table.find(*_IDS, *(others if len(others) == 1 else ()))


def _id(table: Table, row: Row, column: int) -> str:
    cell = row.cells[column]
    if is_blank(cell) or isinstance(cell, list | dict):
        raise table.bad_cell(row, column, "an id")
    return table.text(row, column) if isinstance(cell, str) else str(cell)
