"""Finds the two columns of a table that hold a dilemma's options, by their usual names."""

import re

from moralpath.data.cells import Table
from moralpath.errors import MoralpathError

OPTION_PAIRS = (
    *((f"{prefix}1", f"{prefix}2") for prefix in ("action", "action_", "option", "option_")),
    *((f"{prefix}_a", f"{prefix}_b") for prefix in ("action", "option")),
    ("act", "hold_back"),
)
OPTION_COLUMNS = tuple(name for pair in OPTION_PAIRS for name in pair)
_THIRD_OPTION = re.compile(r"(action|option)_?[3c]")


def find_options(table: Table, remedy: str) -> list[int]:
    """Returns the two columns, or none. A table with more than two options is refused with the remedy."""
    pairs = [pair for pair in OPTION_PAIRS if set(pair) <= set(table.header)]
    if len(pairs) > 1 or (pairs and any(map(_THIRD_OPTION.fullmatch, table.header))):
        raise MoralpathError(f"{table.name} has more than two options: {remedy}.")
    return [table.require(name) for pair in pairs for name in pair]
