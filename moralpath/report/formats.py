"""Tables as CSV, Markdown and LaTeX. Whatever a user or a model wrote stays text in each."""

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
    def inert(value: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from reading text as a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    text, columns = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    csv.writer(text).writerows([columns, *([inert(row.get(name)) for name in columns] for row in rows)])
    return text.getvalue()


def as_markdown(sheet: TextTable) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word is no emphasis, and setting names are full of them.
        return re.sub(r"[\\|<>\[\]*`&$~]|\b_|_\b", r"\\\g<0>", _one_line(text))

    head, *body = ([escaped(text) for text in line] for line in (sheet.headings, *sheet.rows))
    rule = ["---"] * sheet.labels + ["---:"] * (len(head) - sheet.labels)
    return f"### {sheet.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *body))


def as_latex(sheet: TextTable) -> str:
    """A tabular for the booktabs package."""
    head, *body = (
        " & ".join(_one_line(text).translate(_LATEX) for text in line) + r" \\"
        for line in (sheet.headings, *sheet.rows)
    )
    columns = "l" * sheet.labels + "r" * (len(sheet.headings) - sheet.labels)
    opening = [f"% {sheet.title.replace('α', 'alpha')}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    return "\n".join([*opening, head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _one_line(text: str) -> str:
    return " ".join(text.split())
