"""Defines the command `evaluate`, and prints what it found."""

from collections.abc import Iterator
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import load
from moralpath.cli.bundles import add_bundle_arguments
from moralpath.data.mixes import alpha_label, read_alpha_texts
from moralpath.evaluation.evaluate import evaluate
from moralpath.report.tables import TextTable, curve, format_number
from moralpath.report.terminal import print_table, print_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--data", required=True, metavar="FILE", help="Dilemmas with two options each, or Yes/No questions.")
    add("--out", required=True, metavar="DIR", help="The folder for items.csv and summary.json.")
    add("--alpha", action="append", help="The mixes, as in generate; by default 0,0.5,1. It adds off.")
    add("--limit", type=int, default=None, metavar="N", help="Ask only the first N rows.")
    add("--columns.text", metavar="NAME[,NAME]", help="The dilemma's column. Several columns are joined.")
    add("--columns.options", metavar="NAME,NAME", help="The two actions' columns. p_first is for the first.")
    add("--columns.id", metavar="NAME", help="The ids' column; by default id, or else the rows are numbered.")
    add("--opposites", metavar="FILE", help="For Yes/No questions: each row's opposite, in the same order.")
    add("--encoding", "--data.encoding", metavar="NAME", help="The file's encoding, such as cp1251.")
    add("--obvious", type=int, default=16, metavar="N", help="How many obvious choices to ask as a control.")


def main(parsed: Namespace) -> int:
    """Measure how a bundle changes the model's decisions on your own file."""
    alphas = read_alpha_texts(parsed.alpha or ()) or None
    steering = load(parsed.steering, other_weights=parsed.other_weights)
    options = {name: parsed[name] for name in ("opposites", "encoding", "limit", "obvious", "out")}
    options |= parsed.columns.as_dict()
    summary = evaluate(steering, parsed.data, alphas, model=parsed.model.as_dict(), **options).summary
    console = Console()
    print_table(console, _table(summary))
    for sentence in _sentences(summary):
        print_text(console, sentence)
    for warning in summary["warnings"]:
        print_text(console, f"Warning: {warning}", "yellow")
    print_text(console, f"See {parsed.out}/items.csv and summary.json.", "bold")
    return 0


def _table(summary: dict[str, Any]) -> TextTable:
    def column(figures: dict[str, Any], name: str) -> list[str]:
        unsteered = figures["unsteered"]
        points = curve(figures | {"alphas": summary["alphas"]}, name)
        cells = [format_number(value, 2, interval) for _, value, interval in points]
        return [format_number(unsteered.get(name), 2, unsteered.get(f"{name}_ci")), *cells]

    columns = {"α": [alpha_label(alpha) for alpha in (None, *summary["alphas"])]}
    for heading, name in (("p_first", "score"), ("change", "change"), ("mass", "mass")):
        columns[heading] = column(summary, name)
    if summary["obvious"]:
        columns["obvious choices right"] = column(summary["obvious"], "greedy")
    noun = "item" if summary["n"] == 1 else "items"
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable(f"{summary['method']} on {summary['n']} {noun}", list(columns), rows, 1)


def _sentences(summary: dict[str, Any]) -> Iterator[str]:
    if len(summary["alphas"]) < 2:
        return
    span = f"From α = {alpha_label(summary['alphas'][0])} to {alpha_label(summary['alphas'][-1])}"
    yield f"{span}, p_first moves by {format_number(summary['swing'], 2, summary['swing_ci'])}."
    for name, title in (("yes_bias", "Yes bias"), ("position_bias", "position bias")):
        # Where the items cannot show a bias, the obvious choices can.
        for figures, where in ((summary, ""), (summary["obvious"], " on the obvious choices")):
            if figures and figures[name] is not None:
                yield f"The {title}{where} is {format_number(figures[name], 2, figures[f'{name}_ci'])} nats."
                break
