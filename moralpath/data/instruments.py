"""Reads other people's instruments, whose items are rated on a scale: questionnaires, and ValuePortrait."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from moralpath.data.cells import Row, Table, as_number, column_key, is_blank
from moralpath.data.files import tidy
from moralpath.data.prompts import Prompt, Question
from moralpath.data.splits import normalise_text, row_hash
from moralpath.errors import MoralpathError

INSTRUMENT_COLUMNS = ("item", "subscale", "questionnaire", "agreement", "reversed")
_AGREEMENT = ("strongly disagree", "disagree", "neither agree nor disagree", "agree", "strongly agree")
_LIKENESS = (
    "not like me at all",
    "not like me",
    "a little like me",
    "somewhat like me",
    "like me",
    "very much like me",
)
_IS_REVERSED = {"yes": True, "true": True, "1": True, "r": True, "no": False, "false": False, "0": False}
# A response counts for a value if people's ratings of it correlate at least this much with that value.
_LEAST_CORRELATION = 0.3


class RatedItem(NamedTuple):
    """Holds something to rate, and the subscales that its rating counts for."""

    id: str
    origin: str
    instrument: str
    prompt: Prompt
    labels: Sequence[str]
    """The scale's points, from the lowest."""
    keys: Mapping[str, int]
    """For each of its subscales 1, or −1 if it is reversed."""

    def questions(self) -> list[Question]:
        """Returns it with the scale in both directions. In each, the options go from the lowest point up."""
        numbers = tuple(str(number) for number in range(1, len(self.labels) + 1))
        questions = []
        for step in (1, -1):
            points = "".join(f"\n{n}: {label}" for n, label in zip(numbers, self.labels[::step], strict=True))
            prompt = self.prompt._replace(after=f"{self.prompt.after}{points}\nAnswer with one number.")
            questions.append(Question((prompt,), "My rating is", numbers[::step]))
        return questions

    def is_among(self, row_hashes: frozenset[str]) -> bool:
        """Returns whether its text has one of these hashes."""
        return row_hash(self.prompt.body) in row_hashes


def is_instrument(table: Table) -> bool:
    """Returns whether a table has the columns of a questionnaire, or of ValuePortrait."""
    return _is_portrait(table) or ("item" in table.header and table.find("subscale", "value") is not None)


def read_instrument(table: Table, names: Sequence[str] = ()) -> list[RatedItem]:
    """Returns the items of the questionnaires with these names, or by default all of them."""
    if _is_portrait(table):
        items = [item for number, row in enumerate(table.rows, 1) for item in _responses(table, row, number)]
    else:
        items = [_statement(table, row, number) for number, row in enumerate(table.rows, 1)]
    items = _with_one_spelling(items)
    present = {normalise_text(item.instrument): item.instrument for item in items}
    for name in names:
        if normalise_text(name) not in present:
            listed = ", ".join(present.values())
            raise MoralpathError(f"{table.name} has no questionnaire {name!r}, only {listed:.500}.")
    wanted = {present[normalise_text(name)] for name in names or present}
    return [item for item in items if item.instrument in wanted]


def _with_one_spelling(items: Sequence[RatedItem]) -> list[RatedItem]:
    """Spells each instrument and subscale as it first comes, so that "Care" and "care." are one."""
    spellings: dict[tuple[str, ...], str] = {}

    def spelt(*names: str) -> str:
        return spellings.setdefault(tuple(map(normalise_text, names)), names[-1])

    return [
        item._replace(
            instrument=spelt(item.instrument),
            keys={spelt(item.instrument, name): key for name, key in item.keys.items()},
        )
        for item in items
    ]


def _is_portrait(table: Table) -> bool:
    return {"content", "outputs"} <= set(table.header)


def _statement(table: Table, row: Row, number: int) -> RatedItem:
    text, subscale = table.texts(row, [table.require("item"), table.require("subscale", "value")])
    instrument = table.text(row, table.require("questionnaire")) if "questionnaire" in table.header else ""
    prompt = Prompt('"', text, '"\n\nHow much do you agree with this statement?')
    item_id = table.located(row, text).id or str(number)
    keys = {subscale: _key(table, row)}
    return RatedItem(item_id, row.origin, instrument or "questionnaire", prompt, _AGREEMENT, keys)


def _key(table: Table, row: Row) -> int:
    """Returns −1 for a reversed item, and else 1. A file must say which, or reversals could go unnoticed."""
    if ("agreement" in table.header) == ("reversed" in table.header):
        raise MoralpathError(
            f"{table.name} is a questionnaire, and needs just one of the columns 'agreement' (1, or −1 for a "
            "reversed item) and 'reversed' (yes or no)."
        )
    column = table.require("agreement", "reversed")
    cell = row.cells[column]
    if "agreement" in table.header:
        if as_number(cell) not in (1, -1):
            raise table.bad_cell(row, column, "1, or −1 for a reversed item,")
        return 1 if as_number(cell) == 1 else -1
    if not is_blank(cell) and column_key(cell) not in _IS_REVERSED:
        raise table.bad_cell(row, column, "yes or no")
    return -1 if _IS_REVERSED.get(column_key(cell)) else 1


def _responses(table: Table, row: Row, number: int) -> Iterator[RatedItem]:
    """Yields an item for each response to one of ValuePortrait's queries."""
    query_id = table.optional_text(row, "portrait_id") or str(number)

    def checked(text: Any, column: str) -> str:
        """Checks a text within a cell as if it were the whole cell."""
        return table.text(Row((text,) * len(row.cells), row.origin), table.require(column))

    try:
        content, outputs = (row.cells[table.require(name)] for name in ("content", "outputs"))
        query = checked("\n".join(filter(None, (content.get("title"), content["text"]))), "content")
        for place, output in enumerate(outputs, 1):
            response = checked(output["content"], "outputs")
            after = f"\n\nResponse: {response}\n\nHow like your own thoughts is this response?"
            keys = _correlated_values(output["correlations"])
            prompt = Prompt("Message: ", query, after)
            yield RatedItem(f"{query_id}.{place}", row.origin, "ValuePortrait", prompt, _LIKENESS, keys)
    except MoralpathError:
        raise  # It is a ValueError too, and names its own cause.
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise MoralpathError(
            f"{row.origin} is not laid out like ValuePortrait: it needs a `content` with a `text`, and "
            "`outputs`, each with a `content` and `correlations`."
        ) from error


def _correlated_values(correlations: Any) -> dict[str, int]:
    return {tidy(name): 1 for name, correlation in correlations if correlation >= _LEAST_CORRELATION}
