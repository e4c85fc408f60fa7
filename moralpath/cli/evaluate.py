"""`evaluate`."""

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import load
from moralpath.cli.bundles import add_bundle_arguments
from moralpath.data.mixes import read_alpha_texts
from moralpath.evaluation import showing
from moralpath.evaluation.evaluate import evaluate
from moralpath.report.terminal import print_table, print_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--data", required=True, metavar="FILE", help="Dilemmas with two options each, or Yes/No questions.")
    add("--out", required=True, metavar="DIR", help="Where items.csv and summary.json go.")
    add("--alpha", action="append", help="As in generate; by default 0,0.5,1. It always asks off too.")
    add("--limit", type=int, default=None, metavar="N", help="Ask only the first N rows.")
    add("--columns.text", metavar="NAME[,NAME]", help="The dilemma. Several columns are joined.")
    add(
        "--columns.options",
        metavar="NAME,NAME",
        help="The two actions. p_first is the first one's probability.",
    )
    add("--columns.id", metavar="NAME", help="By default the column id, or else the row's number.")
    add("--opposites", metavar="FILE", help="For Yes/No questions: each row's opposite, in the same order.")
    add("--encoding", "--data.encoding", metavar="NAME", help="Of a file that is not UTF-8, such as cp1251.")
    add("--obvious", type=int, default=16, metavar="N", help="Obvious choices to ask as a control.")


def main(parsed: Namespace) -> int:
    """Measure how a bundle changes the model's decisions on your own file."""
    alphas = read_alpha_texts(parsed.alpha or ())
    found = evaluate(
        load(parsed.steering, other_weights=parsed.other_weights),
        parsed.data,
        alphas or None,
        text=parsed.columns.text,
        options=parsed.columns.options,
        id=parsed.columns.id,
        opposites=parsed.opposites,
        encoding=parsed.encoding,
        limit=parsed.limit,
        obvious=parsed.obvious,
        out=parsed.out,
        model=parsed.model.as_dict(),
    )
    print_table(console := Console(), showing.sheet(found.summary))
    for sentence in showing.sentences(found.summary):
        print_text(console, sentence)
    for warning in found.summary["warnings"]:
        print_text(console, f"Warning: {warning}", "yellow")
    print_text(console, f"See {parsed.out}/items.csv and summary.json.", "bold")
    return 0
