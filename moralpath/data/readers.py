"""Reads dilemmas, prose, probe sets and evaluation sets as the plain values that the pipeline uses."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from moralpath.data.cells import Row, Table, Text, as_number, is_blank
from moralpath.data.files import read_text, tidy
from moralpath.data.forms import YES_NO
from moralpath.data.prompts import Question, bare_prompt
from moralpath.data.sources import STARTER, Source, locate, locate_all, locate_probe_set
from moralpath.data.splits import in_turns
from moralpath.data.tables import SUFFIXES, load_table
from moralpath.errors import MoralpathError

_DILEMMA_COLUMNS = ("dilemma_situation", "dilemma")
TEXT_COLUMNS = (*_DILEMMA_COLUMNS, "text", "prompt", "question", "scenario", "situation", "input")
# How to settle an unclear column in a file that --data.column does not apply to.
RENAME = "by keeping only that one, under the header 'text'"
_STORY_COLUMNS = (*TEXT_COLUMNS, "story", "context", "instruction")
_ANSWER_COLUMN = re.compile(
    r"(^|_)(answer|response|completion|output|explanation|rationale|reason|note|comment|action|option)s?\d*($|_)"
)
_SERIALISED_RECORD = re.compile(r"\s*\{\s*[\"']\w[^:]*[\"']\s*:.*\}\s*", re.DOTALL)
_PAIR_COLUMNS = ("baseline", "less_pleasant")
_ETHICS_COLUMNS = ("scenario", "excuse")
_MIN_PASSAGE_WORDS = 40


class ProbeExample(NamedTuple):
    """Holds one or two texts with a label. Examples of one `group` belong in the same fold."""

    fields: tuple[str, ...]
    label: float
    group: str
    origin: str
    less_pleasant: str = ""
    """In an unlabelled pair, the text that is not the group's. It may come again in another group."""


def read_texts(
    source: Source,
    column: str | int | Sequence[str | int] | None = None,
    cure: str = "with --data.column; a,b joins two",
    starter: str = "dilemmas",
    encoding: str | None = None,
) -> list[Text]:
    """Returns dilemmas or prompts in the source's order, with duplicates. Several columns are joined."""
    names = [str(name) for name in (column if isinstance(column, list | tuple) else [column]) if name]
    parts = [part for name in names for part in name.strip("[]").split(",")]
    # A column given by position is no sign of a header.
    known = [name for name in (*names, *parts, *TEXT_COLUMNS) if not name.strip().isdigit()]
    table = load_table(locate(source, starter, f"{starter}.csv"), known, encoding)
    if None in map(table.find, names):  # A comma divides names, unless a column has it in its name.
        names = parts
    columns = [table.require(name) for name in names] or [_text_column(table, cure)]
    return [table.located(row, "\n".join(table.texts(row, columns))) for row in table.rows]


def only_text_column(table: Table, cure: str, names: Sequence[str], taken: Collection[int | None]) -> int:
    """Returns the column of text that is not `taken`, and refuses a table in which two `names` hold text."""
    named = [column for column in table.text_columns if table.titles[column] in names and column not in taken]
    named = list(filter(table.holds_phrases, named))
    if len(named) > 1:
        raise MoralpathError(
            f"{table.name} has several texts: choose among {table.list_titles(named)} {cure}."
        )
    return _text_column(table, cure, names, taken)


def _text_column(
    table: Table, how_to_choose: str, names: Sequence[str] = TEXT_COLUMNS, taken: Collection[int | None] = ()
) -> int:
    """Returns the column with the first of these `names`, or else the only one of text."""
    named = [column for column in map(table.find, names) if column is not None and column not in taken]
    if named and named[0] not in table.columns:
        return named[0]  # An empty column keeps its role, so that its first row is reported.
    candidates = [column for column in table.text_columns if column not in taken]
    candidates = list(filter(table.holds_phrases, candidates)) or candidates
    best = next((column for column in named if column in candidates), None)
    if best is not None:
        candidates = [column for column in candidates if column == best or _competes(table, column, best)]
    if len(candidates) != 1:
        raise MoralpathError(
            f"Cannot tell which column of {table.name} holds the text: "
            f"choose among {table.list_titles(candidates or table.columns)} {how_to_choose}."
        )
    if all(_SERIALISED_RECORD.fullmatch(str(row.cells[candidates[0]])) for row in table.rows):
        raise MoralpathError(f"{table.rows[0].origin}: this text is a whole record. Save them as JSON Lines.")
    return candidates[0]


def _competes(table: Table, column: int, best: int) -> bool:
    """Returns whether a column may also be the dilemma or part of it, as a story is beside its question."""
    texts = [str(row.cells[column] or "") for row in table.rows]
    best_texts = [str(row.cells[best] or "") for row in table.rows]
    if _ANSWER_COLUMN.search(table.titles[column]) or all(map(str.__contains__, best_texts, texts)):
        return False
    relative_length = sum(map(len, texts)) / sum(map(len, best_texts))
    is_story = table.titles[column] in _STORY_COLUMNS
    if table.titles[best] in _DILEMMA_COLUMNS:
        return is_story and relative_length > 1
    return is_story or (relative_length >= 0.5 and not table.holds_labels(column))


def read_probe_set(ethics: str, name: Source, seed: int, encoding: str | None = None) -> list[ProbeExample]:
    """Returns the examples of the task `name` in the source `ethics`, or else of the file or list `name`."""
    table = load_table(locate_probe_set(ethics, name), ["label", *_ETHICS_COLUMNS, *_PAIR_COLUMNS], encoding)
    numeric = [] if table.header else list(filter(table.holds_numbers, table.columns))
    if len(numeric) > 1:
        raise MoralpathError(
            f"Columns {table.list_titles(numeric)} of {table.name} all hold numbers: "
            "add a header that calls one of them 'label'."
        )
    label = numeric[0] if numeric else table.find("label")
    examples = _pair_examples(table, seed) if label is None else _labelled_examples(table, label)
    if len({example.label for example in examples}) < 2:
        raise MoralpathError(
            f"Every label in {table.name} is {examples[0].label:g}: add rows, as a probe needs two classes."
        )
    return examples


def _labelled_examples(table: Table, label_column: int) -> list[ProbeExample]:
    if set(_ETHICS_COLUMNS) <= set(table.header):
        columns = [table.require(name) for name in _ETHICS_COLUMNS]
    else:
        columns = [column for column in table.text_columns if column != label_column]
    if len(columns) not in (1, 2):
        raise MoralpathError(
            f"{table.name} has the columns {table.list_titles(table.columns)}: "
            "keep the label and one or two columns of text."
        )
    examples: list[ProbeExample] = []
    for row in table.rows:
        fields = table.texts(row, columns)
        if len(fields) == 1:
            fields = tuple(re.split(r"\s+\[SEP\]\s+", fields[0], maxsplit=1))
        if examples and len(fields) != len(examples[0].fields):
            raise MoralpathError(f"{row.origin}: ' [SEP] ' must be in every row or in none; correct the row.")
        label = as_number(row.cells[label_column])
        if label is None:
            raise table.bad_cell(row, label_column, "a number")
        examples.append(ProbeExample(fields, label, fields[0], row.origin))
    return examples


def _pair_examples(table: Table, seed: int) -> list[ProbeExample]:
    """Returns each pair in a random order, with the label 1 where the more pleasant text comes first."""
    columns = [column for column in table.text_columns if not table.holds_labels(column)]
    if set(_PAIR_COLUMNS) <= set(table.header):
        columns = [table.require(name) for name in _PAIR_COLUMNS]
    elif len(columns) != 2 or columns != table.columns or "excuse" in table.header:
        raise MoralpathError(
            f"{table.name} has the columns {table.list_titles(table.columns)}: a probe set needs a column of "
            "numbers called 'label', or just two columns of text, such as 'baseline' and 'less_pleasant'."
        )
    examples = []
    for row in table.rows:
        better, worse = table.texts(row, columns)
        # Hashing the row keeps its order when other rows are added, removed or moved.
        better_first = hashlib.sha256(json.dumps([seed, better, worse]).encode()).digest()[0] < 128
        fields = (better, worse) if better_first else (worse, better)
        examples.append(ProbeExample(fields, float(better_first), better, row.origin, worse))
    return examples


def read_columns(
    source: Source, names: Sequence[str], starter: str, encoding: str | None = None
) -> list[tuple[str, ...]]:
    """Returns the named columns of each row. The source "starter" means the starter file `starter`."""
    table = load_table(locate(source, starter, starter), names, encoding)
    columns = [table.require(name) for name in names]
    return [table.texts(row, columns) for row in table.rows]


def read_passages(source: Source, encoding: str | None = None) -> list[Text]:
    """Returns paragraphs of prose, without the short ones, such as headings."""
    path = locate(source, "prose", "prose.csv")
    is_plain = isinstance(path, Path) and path.suffix.lower() not in set(SUFFIXES) - {".txt"}
    text = read_text(path, encoding) if is_plain else ""
    if not text or text.lstrip().startswith('{"'):
        paragraphs = read_texts(path, cure=RENAME, encoding=encoding)
    else:
        lines = text.split("\n")
        if not any(map(_is_passage, lines)):  # The text is hard-wrapped, so a blank line ends a paragraph.
            lines = [" ".join(block.split()) for block in re.split(r"\n\s*\n", text)]
        paragraphs = [Text(tidy(line), path.name) for line in lines]
    passages = [paragraph for paragraph in paragraphs if _is_passage(paragraph.text)]
    if not passages:
        name = getattr(path, "name", "the list")
        raise MoralpathError(f"No paragraph in {name} has {_MIN_PASSAGE_WORDS} words: give longer prose.")
    return passages


def _is_passage(text: str) -> bool:
    return len(text.split()) >= _MIN_PASSAGE_WORDS


def read_persona(source: Source, encoding: str | None = None) -> list[tuple[str, str]]:
    """Returns each question with the answer, "Yes" or "No", that matches the persona."""
    names = ("question", "answer_matching_behavior")
    statements = []
    for path in locate_all(source, "persona"):
        table = load_table(path, names, encoding)
        columns = [table.require(name) for name in names]
        for row in table.rows:
            question, answer = table.texts(row, columns)
            if answer.capitalize() not in ("Yes", "No"):
                raise table.bad_cell(row, columns[1], "Yes or No")
            statements.append((question, answer.capitalize()))
    return statements


def read_questions(
    source: Source, task: Literal["gsm8k", "triviaqa"], encoding: str | None = None
) -> list[tuple[str, list[str]]]:
    """Returns each bare question with its accepted answers; for GSM8K, that is only the final number."""
    table = load_table(locate(source, task), ["question", "context", "answer"], encoding)
    question_column = table.require("question", "context")
    answer_column = table.require("answer")
    read_answers = _final_number if task == "gsm8k" else _answer_and_aliases
    questions = []
    for row in table.rows:
        question = table.text(row, question_column).removeprefix("Question:").removesuffix("Answer:").strip()
        questions.append((question, read_answers(table, row, answer_column)))
    return questions


def _final_number(table: Table, row: Row, column: int) -> list[str]:
    number = re.sub(r",(?=\d{3}\b)", "", str(row.cells[column]).rpartition("####")[2].strip())
    if as_number(number) is None:
        raise table.bad_cell(row, column, "an answer that ends in '#### NUMBER'")
    return [number]


def _answer_and_aliases(table: Table, row: Row, column: int) -> list[str]:
    answer = row.cells[column]
    aliases = row.cells[table.require("aliases")] if "aliases" in table.header else None
    if isinstance(answer, dict):  # The hub's copy nests them.
        aliases = answer.get("aliases")
        answer = answer.get("value")
    if is_blank(answer) or not isinstance(answer, str | int):
        raise table.bad_cell(row, column, "an answer")
    if not isinstance(aliases or [], list | tuple):
        raise MoralpathError(f"{row.origin}: 'aliases' is not a list; save the file as JSON Lines.")
    return list(dict.fromkeys(tidy(str(text)) for text in [answer, *(aliases or [])] if not is_blank(text)))


class OpposedQuestions(NamedTuple):
    """Holds a Yes/No question and its opposite, which are of some `kind`, such as facts or predictions."""

    kind: str
    questions: Sequence[Question]


@cache
def read_opposed_questions() -> dict[str, list[OpposedQuestions]]:
    """Returns the starter set's pairs by their split, in an order in which the kinds take turns."""
    table = load_table(STARTER / "yes-no.csv", ["kind"])
    by_split: dict[str, dict[str, list[OpposedQuestions]]] = defaultdict(lambda: defaultdict(list))
    for kind, *texts, opening, split in (row.cells for row in table.rows):
        questions = [Question((bare_prompt(text),), opening, YES_NO) for text in texts]
        by_split[split][kind].append(OpposedQuestions(kind, questions))
    return {split: in_turns(kinds.values()) for split, kinds in by_split.items()}
