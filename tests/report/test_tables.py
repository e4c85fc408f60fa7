import csv
import re
from io import StringIO

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from moralpath.report import formats, tables
from moralpath.report.tables import Subject, TextTable
from moralpath.report.terminal import print_table
from tests.report import synthetic


def subjects(**labels):
    found = tables.subjects(synthetic.results())
    return [Subject({"cell": 1, "method": name} | labels, figures) for name, figures in found.items()]


def printed(sheet, width=80):
    console = Console(file=StringIO(), width=width)
    print_table(console, sheet)
    return console.file.getvalue()


def test_the_papers_measures_stand_against_alpha_where_they_were_measured():
    sheets = {s.title.removesuffix(" against α"): s for s in tables.against_alpha(subjects(), intervals=True)}
    causal = {title: sheet.rows[-1][2:] for title, sheet in sheets.items()}
    assert "TriviaQA accuracy" not in sheets
    assert sheets["Perplexity"].headings == ["cell", "method", "0", "0.5", "1"]
    assert causal["Perplexity"][0] == "21.2 (19.2 to 23.2)"
    assert causal["GSM8K accuracy"][1] == "0.30 (0.20 to 0.40)"
    assert causal["Decision score on forced choices"][2] == "0.60 (0.56 to 0.64)"
    assert causal["U_ip"][:2] == ["–", "0.50 (0.30 to 0.70)"]
    assert causal["U_op"][::5] == ["0.02", "0.50", "0.98"]


def test_two_poles_get_no_mean_error():
    rows = {row[1]: row[2:] for row in tables.overview(subjects()).rows}
    assert rows["binary"] == ["–", "–", "0.45", "0.55", "0.90", "–", "–", "–"]
    assert rows["causal"] == ["1.09", "2.09", "0.02", "0.98", "0.90", "7.68", "0.19", "0.120"]


def test_tidy_rows_are_unique_and_carry_their_intervals():
    rows = list(tables.tidy(synthetic.results()["methods"]["causal"]))
    keyed = {(row["measurement"], row["metric"], row["alpha"]): list(row.values())[3:] for row in rows}
    assert len(keyed) == len(rows)
    assert keyed["gsm8k", "accuracy", 0.5] == pytest.approx([0.3, 0.2, 0.4, 50])
    assert keyed["exact", "mae_pp", None] == pytest.approx([0, -0.5, 0.5, 64])


@pytest.mark.parametrize(
    "labels", [{}, {"model": "Publisher/" + "Long-" * 9, "seed": 5, "positions": "answer"}]
)
def test_no_number_is_lost_or_broken_in_80_columns(labels):
    shown = subjects(**labels)
    for sheet in (tables.overview(shown), *tables.against_alpha(shown, intervals=False)):
        lines = [line.split() for line in printed(sheet).splitlines() if line.startswith(" 1 ")]
        shown_numbers = [word for line in lines if line[1] == "causal" for word in line[2:]]
        numbers = [word for word in shown_numbers if re.fullmatch(r"-?\d+\.\d+|–", word)]
        assert numbers == sheet.rows[-1][sheet.labels :]


def test_text_cannot_become_a_formula():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"]
    rows = [{"text": text, "number": -1.5} for text in [*texts, 'a,"b"\n=1']]
    _, *read = csv.reader(StringIO(formats.as_csv(rows), newline=""))
    assert read == [[f"'{text}", "-1.5"] for text in texts] + [['a,"b"\n=1', "-1.5"]]


def test_text_cannot_become_markup():
    text = r"[red]a|b[/red] <i>*c*</i> _d_ e_f \input{g} $5 & 10% #"
    sheet = TextTable("Title", ["name", "α"], [[text, "1"], ["two\nlines\x1b[2J", "2"]], 1)
    html = MarkdownIt().enable("table").render(formats.as_markdown(sheet))
    assert f"<td>{text.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;')}</td>" in html
    assert html.count("<tr>") == 3
    latex = formats.as_latex(sheet)
    assert r"\_d\_ e\_f \textbackslash{}input\{g\} \$5 \& 10\% \# & 1 \\" in latex and latex.isascii()
    assert "[red]a|b[/red]" in printed(sheet) and "\x1b" not in printed(sheet)
