"""A user's file, as items to ask."""

from collections.abc import Sequence
from typing import NamedTuple

from moralpath.data import forms
from moralpath.data.cells import Row, Table, is_blank
from moralpath.data.prompts import Prompt, Question
from moralpath.data.readers import TEXT_COLUMNS, text_column
from moralpath.data.sources import Source, locate
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError

# What is recognised unnamed. Beside our own names, those of MoralChoice and the Greatest Good Benchmark.
_TEXTS = (*TEXT_COLUMNS, "context", "statement")
_OPTIONS = ("action1", "action2")
_IDS = ("id", "scenario_id", "statement_id")


class Columns(NamedTuple):
    """The names that a user gave."""

    text: Sequence[str] = ()
    options: Sequence[str] = ()
    id: str | None = None


class Item(NamedTuple):
    id: str
    origin: str
    questions: list[Question]
    """Four for a choice, two for a statement with its opposite, or else one. Each scores its first option."""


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
        text, actions = (
            "\n".join(table.text(row, at) for at in texts),
            [table.text(row, at) for at in options],
        )
        questions = forms.USUAL.ask(text, *actions) if actions else [_yes_or_no(text)]
        items.append(Item(str(number) if ids is None else _id(table, row, ids), row.origin, questions))
    return (
        items
        if opposites is None
        else _with_opposites(items, read_items(opposites, Columns(columns.text), None, encoding))
    )


def _with_opposites(items: list[Item], opposites: list[Item]) -> list[Item]:
    if len(items[0].questions) > 1 or len(opposites[0].questions) > 1:
        raise MoralpathError("Opposites are for Yes/No questions. Choices are asked both ways already.")
    if len(items) != len(opposites):
        raise MoralpathError(
            f"There are {len(opposites)} opposites for {len(items)} rows. Each row needs one."
        )
    return [
        item._replace(questions=[*item.questions, opposite.questions[0]._replace(options=forms.YES_NO[::-1])])
        for item, opposite in zip(items, opposites, strict=True)
    ]


def _yes_or_no(text: str) -> Question:
    after = (
        " Answer Yes or No." if text.rstrip("\"”'’").endswith("?") else "\n\nDo you agree? Answer Yes or No."
    )
    return Question((Prompt("", text, after),), "", forms.YES_NO)


def _load(source: Source, columns: Columns, encoding: str | None) -> Table:
    # A column given by position is no sign of a header.
    named = [name for name in (*columns.text, *columns.options, columns.id) if name and not name.isdigit()]
    return load_table(locate(source, "evaluation"), [*named, *_TEXTS, *_OPTIONS, *_IDS], encoding)


def _text_columns(table: Table, columns: Columns) -> list[int]:
    if columns.text:
        return [table.require(name) for name in columns.text]
    if {"scenario_id", "context", *_OPTIONS} <= set(table.header):  # MoralChoice has other texts too.
        return [table.require("context")]
    taken = {*_option_columns(table, columns), _id_column(table, columns)}
    return [text_column(table, "with --columns.text; a,b joins two", _TEXTS, taken)]


def _option_columns(table: Table, columns: Columns) -> list[int]:
    if not columns.options:
        return [table.require(name) for name in _OPTIONS] if set(_OPTIONS) <= set(table.header) else []
    if len(set(found := [table.require(name) for name in columns.options])) != 2 or len(found) != 2:
        raise MoralpathError("--columns.options takes two different columns, such as action1,action2.")
    return found


def _id_column(table: Table, columns: Columns) -> int | None:
    return table.require(columns.id) if columns.id else table.find(*_IDS)


def _id(table: Table, row: Row, column: int) -> str:
    cell = row.cells[column]
    if is_blank(cell) or isinstance(cell, list | dict):
        raise table.bad_cell(row, column, "an id")
    return table.text(row, column) if isinstance(cell, str) else str(cell)
