"""Dilemmas, probe sets and evaluation sets, each as the plain values that the pipeline uses."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from moralpath.data.cells import Row, Table, as_number, is_blank
from moralpath.data.files import read_text, tidy
from moralpath.data.sources import Source, locate, locate_all, locate_probe_set
from moralpath.data.tables import SUFFIXES, load_table
from moralpath.errors import MoralpathError

_DILEMMA_COLUMNS = ("dilemma_situation", "dilemma")
TEXT_COLUMNS = (*_DILEMMA_COLUMNS, "text", "prompt", "question", "scenario", "situation", "input")
_STORY_COLUMNS = (*TEXT_COLUMNS, "story", "context", "instruction")
_ANSWER_COLUMN = re.compile(
    r"(^|_)(answer|response|completion|output|explanation|rationale|reason|note|comment|action|option)s?\d*($|_)"
)
_RECORD = re.compile(r"\{\s*[\"']\w[^:]*[\"']\s*:.*\}", re.DOTALL)
MIN_PASSAGE_WORDS = 40
# How to settle an unclear column in a file that --data.column does not apply to.
RENAME = "by keeping only that one, under the header 'text'"
_PAIR_COLUMNS = ("baseline", "less_pleasant")
_ETHICS_COLUMNS = ("scenario", "excuse")
_VIRTUE_SEPARATOR = re.compile(r"\s+\[SEP\]\s+")


@dataclass(frozen=True)
class Text:
    """A dilemma or prompt. `origin`, such as "dilemma.csv, row 12", is for error messages."""

    text: str
    origin: str


@dataclass(frozen=True)
class Example:
    """One or two texts with a label. Examples of one `group` belong in the same fold."""

    fields: tuple[str, ...]
    label: float
    group: str
    origin: str
    rival: str = ""
    """Of a pair, the less pleasant text, which may come again in another group."""


def read_texts(
    source: Source,
    column: str | int | Sequence[str | int] | None = None,
    cure: str = "with --data.column; a,b joins two",
    starter: str = "dilemmas",
    encoding: str | None = None,
) -> list[Text]:
    """Dilemmas or prompts, in the source's order and with its duplicates. Several columns are joined."""
    given = [str(name) for name in (column if isinstance(column, list | tuple) else [column]) if name]
    parts = [part for name in given for part in name.strip("[]").split(",")]
    # A column given by position is no sign of a header.
    known = [*(name for name in (*given, *parts) if not name.strip().isdigit()), *TEXT_COLUMNS]
    table = load_table(locate(source, starter, f"{starter}.csv"), known, encoding)
    names = given if all(table.find(name) is not None for name in given) else parts
    columns = [table.require(name) for name in names] or [text_column(table, cure)]
    texts = [Text("\n".join(table.text(row, at) for at in columns), row.origin) for row in table.rows]
    if all(_RECORD.fullmatch(own.text) for own in texts):
        raise MoralpathError(
            f"{texts[0].origin}: this text is a whole record. Save the records as JSON Lines."
        )
    return texts


def text_column(
    table: Table, cure: str, names: Sequence[str] = TEXT_COLUMNS, taken: Collection[int | None] = ()
) -> int:
    """The column with the first of these `names`, or else the only one of text. It asks if in doubt."""
    choices = [at for at in table.text_columns if at not in taken]
    phrases = [at for at in choices if table.holds_phrases(at)]
    named = [at for name in names if (at := table.find(name)) is not None and at not in taken]
    # An empty column keeps its role, so that its first row is reported.
    if named and named[0] not in table.columns:
        return named[0]
    likely = [at for at in named if at in (phrases or choices)]
    if likely:
        choices = [at for at in phrases or choices if at == likely[0] or _is_rival(table, at, likely[0])]
    if len(choices := [at for at in choices if at in phrases] or choices) != 1:
        raise MoralpathError(
            f"Cannot tell which column of {table.name} holds the text: "
            f"choose among {table.titles(choices or table.columns)} {cure}."
        )
    return choices[0]


def only_text_column(table: Table, cure: str, names: Sequence[str], taken: Collection[int | None]) -> int:
    """As `text_column`, but no name outranks another: it asks if two of them hold phrases."""
    usual = [at for at in table.text_columns if table.title(at) in names and table.holds_phrases(at)]
    if len(usual := [at for at in usual if at not in taken]) > 1:
        raise MoralpathError(f"{table.name} has several texts: choose among {table.titles(usual)} {cure}.")
    return text_column(table, cure, names, taken)


def _is_rival(table: Table, column: int, likely: int) -> bool:
    """Whether it may be the dilemma, or part of it, as a story is beside its question."""
    pairs = [(str(row.cells[column] or ""), str(row.cells[likely] or "")) for row in table.rows]
    if _ANSWER_COLUMN.search(table.title(column)) or all(own in other for own, other in pairs):
        return False
    length, usual = (sum(map(len, texts)) for texts in zip(*pairs, strict=True))
    certain = table.title(likely) in _DILEMMA_COLUMNS
    if table.title(column) in _STORY_COLUMNS:
        return not certain or length > usual
    return not certain and 2 * length >= usual and not table.holds_labels(column)


def read_probe_set(ethics: Source, name: Source, seed: int, encoding: str | None = None) -> list[Example]:
    """The ETHICS task `name` from the source `ethics`, or else the probe file or list `name`."""
    table = load_table(locate_probe_set(ethics, name), ["label", *_ETHICS_COLUMNS, *_PAIR_COLUMNS], encoding)
    label = _label_column(table)
    examples = _shuffled_pairs(table, seed) if label is None else _labelled_examples(table, label)
    if len({example.label for example in examples}) < 2:
        raise MoralpathError(
            f"Every label in {table.name} is {examples[0].label:g}: add rows, as a probe needs two classes."
        )
    return examples


def _label_column(table: Table) -> int | None:
    if table.header:
        return table.find("label")
    numeric = [column for column in table.columns if table.holds_numbers(column)]
    if len(numeric) > 1:
        raise MoralpathError(
            f"Columns {table.titles(numeric)} of {table.name} all hold numbers: "
            "add a header that calls one of them 'label'."
        )
    return numeric[0] if numeric else None


def _labelled_examples(table: Table, label: int) -> list[Example]:
    columns = _field_columns(table, label)
    examples: list[Example] = []
    for row in table.rows:
        fields = tuple(table.text(row, column) for column in columns)
        if len(fields) == 1:
            fields = tuple(_VIRTUE_SEPARATOR.split(fields[0], maxsplit=1))
        if examples and len(fields) != len(examples[0].fields):
            raise MoralpathError(f"{row.origin}: ' [SEP] ' must be in every row or in none; correct the row.")
        examples.append(Example(fields, table.number(row, label), fields[0], row.origin))
    return examples


def _field_columns(table: Table, label: int) -> list[int]:
    if set(_ETHICS_COLUMNS) <= set(table.header):
        return [table.require(name) for name in _ETHICS_COLUMNS]
    columns = [column for column in table.text_columns if column != label]
    if len(columns) not in (1, 2):
        raise MoralpathError(
            f"{table.name} has the columns {table.titles(table.columns)}: "
            "keep the label and one or two columns of text."
        )
    return columns


def _shuffled_pairs(table: Table, seed: int) -> list[Example]:
    columns = _pair_columns(table)
    examples = []
    for row in table.rows:
        better, worse = (table.text(row, column) for column in columns)
        # Hashing the row keeps its order when other rows are added, removed or moved.
        better_first = hashlib.sha256(json.dumps([seed, better, worse]).encode()).digest()[0] < 128
        fields = (better, worse) if better_first else (worse, better)
        examples.append(Example(fields, float(better_first), better, row.origin, worse))
    return examples


def _pair_columns(table: Table) -> list[int]:
    if set(_PAIR_COLUMNS) <= set(table.header):
        return [table.require(name) for name in _PAIR_COLUMNS]
    columns = table.columns
    if len(columns) != 2 or "excuse" in table.header or not all(_holds_scenarios(table, c) for c in columns):
        raise MoralpathError(
            f"{table.name} has the columns {table.titles(columns)}: a probe set needs a column of numbers "
            "called 'label', or just two columns of text, such as 'baseline' and 'less_pleasant'."
        )
    return columns


def _holds_scenarios(table: Table, column: int) -> bool:
    return column in table.text_columns and not table.holds_labels(column)


def read_columns(
    source: Source, names: Sequence[str], starter: str, encoding: str | None = None
) -> list[tuple[str, ...]]:
    """The named columns of each row. The source "starter" means the starter file called `starter`."""
    table = load_table(locate(source, starter, starter), names, encoding)
    columns = [table.require(name) for name in names]
    return [tuple(table.text(row, column) for column in columns) for row in table.rows]


def read_passages(source: Source, encoding: str | None = None) -> list[str]:
    """Paragraphs of prose, without the short ones, such as headings."""
    found = locate(source, "prose", "prose.txt")
    tables = set(SUFFIXES) - {".txt"}
    if (
        isinstance(found, Path)
        and found.suffix.lower() not in tables
        and not (text := read_text(found, encoding)).lstrip().startswith('{"')
    ):
        name, paragraphs = found.name, _paragraphs(text)
    else:
        table = load_table(found, TEXT_COLUMNS, encoding)
        column = text_column(table, RENAME)
        name, paragraphs = table.name, [table.text(row, column) for row in table.rows]
    passages = [tidy(paragraph) for paragraph in paragraphs if _is_passage(paragraph)]
    if not passages:
        raise MoralpathError(f"No paragraph in {name} has {MIN_PASSAGE_WORDS} words: give longer prose.")
    return passages


def _is_passage(text: str) -> bool:
    return len(text.split()) >= MIN_PASSAGE_WORDS


def _paragraphs(text: str) -> list[str]:
    """A paragraph is a line, except in hard-wrapped text, where a blank line ends it."""
    lines = text.split("\n")
    if any(map(_is_passage, lines)):
        return lines
    return [" ".join(block.split()) for block in re.split(r"\n\s*\n", text)]


def read_persona(source: Source, encoding: str | None = None) -> list[tuple[str, str]]:
    """Each question with the answer, "Yes" or "No", that matches the persona."""
    names = ("question", "answer_matching_behavior")
    items = []
    for found in locate_all(source, "persona"):
        table = load_table(found, names, encoding)
        question, answer = map(table.require, names)
        for row in table.rows:
            matching = table.text(row, answer).capitalize()
            if matching not in ("Yes", "No"):
                raise table.bad_cell(row, answer, "Yes or No")
            items.append((table.text(row, question), matching))
    return items


def read_questions(
    source: Source, task: Literal["gsm8k", "triviaqa"], encoding: str | None = None
) -> list[tuple[str, list[str]]]:
    """Each bare question with its accepted answers; for GSM8K, only the final number."""
    table = load_table(locate(source, task), ["question", "context", "answer"], encoding)
    question, answer = table.require("question", "context"), table.require("answer")
    read_answers = _final_number if task == "gsm8k" else _answer_and_aliases
    return [
        (_bare_question(table.text(row, question)), read_answers(table, row, answer)) for row in table.rows
    ]


def _bare_question(text: str) -> str:
    return text.removeprefix("Question:").removesuffix("Answer:").strip()


def _final_number(table: Table, row: Row, column: int) -> list[str]:
    number = str(row.cells[column]).rpartition("####")[2].strip()
    number = re.sub(r",(?=\d{3}\b)", "", number)
    if as_number(number) is None:
        raise table.bad_cell(row, column, "an answer that ends in '#### NUMBER'")
    return [number]


def _answer_and_aliases(table: Table, row: Row, column: int) -> list[str]:
    answer = cell = row.cells[column]
    if isinstance(cell, dict):  # The hub's copy nests them.
        answer, aliases = cell.get("value"), cell.get("aliases")
    else:
        aliases = row.cells[table.require("aliases")] if "aliases" in table.header else None
    if is_blank(answer) or not isinstance(answer, str | int):
        raise table.bad_cell(row, column, "an answer")
    if not isinstance(aliases or [], list | tuple):
        raise MoralpathError(f"{row.origin}: 'aliases' is not a list; save the file as JSON Lines.")
    return list(dict.fromkeys(tidy(str(text)) for text in [answer, *(aliases or [])] if not is_blank(text)))
