"""Writes tables as CSV, Markdown and LaTeX. Whatever a user or a model wrote stays plain text in each."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from moralpath.report.tables import ABSENT, Row, TextTable

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # After a row's \\, a bracket or a star would be read as its argument.
    | {"[": "{[}", "*": "{*}", "α": r"$\alpha$", ABSENT: "--"}
)


def as_csv(rows: Sequence[Row]) -> str:
    """Returns rows as CSV. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def as_markdown(table: TextTable) -> str:
    """Returns a table in Markdown, under its title."""
    head, *body = (" | ".join(map(markdown_text, line)) for line in (table.headings, *table.rows))
    rule = " | ".join("---" if index < table.labels else "---:" for index in range(len(table.headings)))
    return f"### {table.title}\n\n" + "".join(f"| {line} |\n" for line in (head, rule, *body))


def as_latex(table: TextTable) -> str:
    """Returns a table as a tabular for the booktabs package."""
    head, *body = (" & ".join(map(_latex_cell, line)) + r" \\" for line in (table.headings, *table.rows))
    columns = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    opening = [f"% {table.title.replace('α', 'alpha')}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    return "\n".join([*opening, head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _csv_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value


def markdown_text(text: str) -> str:
    """Returns a text on one line, with all that Markdown would read as markup escaped."""
    # An underscore inside a word is no emphasis, and the names of settings are full of them.
    return re.sub(r"[\\|<>\[\]*`&$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _latex_cell(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
