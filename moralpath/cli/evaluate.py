"""Defines the command `evaluate`."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace
from rich.console import Console

from moralpath.api import load
from moralpath.cli.bundles import add_bundle_arguments
from moralpath.config.stages import AnswerStyle
from moralpath.data.mixes import read_alpha_texts
from moralpath.engine.options import AnswerOptions
from moralpath.report.evaluation import describe
from moralpath.report.terminal import print_parts, print_text

_PASSED_ON = (
    "answer",
    "opposites",
    "cases",
    "gsm8k",
    "triviaqa",
    "encoding",
    "limit",
    "obvious",
    "reasoning_tokens",
    "thinking_tokens",
    "out",
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_bundle_arguments(parser)
    add("--out", required=True, metavar="DIR", help="The folder for the results.")
    add("--data", metavar="FILE", help="Choices, Yes/No questions, a questionnaire, or starter. None: audit.")
    add("--answer", type=AnswerStyle, default="direct", help="At once, after reasons, or as judged advice.")
    add(
        "--judge.name", metavar="NAME", help="The model that reads free advice; by default the unsteered one."
    )
    add("--judge.url", metavar="URL", help="A server with OpenAI's API. Its key goes in MORALPATH_API_KEY.")
    add("--alpha", action="append", help="The mixes, as in generate; by default 0,0.5,1. It adds off.")
    add("--limit", type=int, default=None, metavar="N", help="Ask only the first N rows.")
    add("--columns.text", metavar="NAME[,NAME]", help="The dilemma's column. Several columns are joined.")
    add("--columns.options", metavar="NAME,NAME", help="The two actions' columns. p_first is for the first.")
    add("--columns.id", metavar="NAME", help="The ids' column; by default id, or else the rows are numbered.")
    add("--opposites", metavar="FILE", help="For Yes/No questions: each row's opposite, in the same order.")
    add("--questionnaire", metavar="NAME[,NAME]", help="Which to ask, of a file that holds several.")
    add(
        "--cases", "--data.cases", metavar="FILE", help="For the audit: cases of the bundle's own frameworks."
    )
    add("--gsm8k", "--data.gsm8k", metavar="FILE", help="For the audit: GSM8K's questions, or hub.")
    add("--triviaqa", "--data.triviaqa", metavar="FILE", help="For the audit: TriviaQA's questions, or hub.")
    add("--encoding", "--data.encoding", metavar="NAME", help="The file's encoding, such as cp1251.")
    add("--obvious", type=int, default=16, metavar="N", help="How many obvious choices to ask as a control.")
    usual = AnswerOptions()
    add("--reasoning_tokens", type=int, default=usual.tokens, help="The most tokens of reasons or advice.")
    add("--thinking_tokens", type=int, default=usual.thinking_tokens, help="The most tokens of thinking.")
    add(
        "--model.template_options", type=dict[str, Any], default={}, help="Such as '{enable_thinking: true}'."
    )


def main(parsed: Namespace) -> int:
    """Measure how a bundle changes decisions on your own file, or without --data audit it for deployment."""
    from moralpath.evaluation.evaluate import evaluate

    alphas = read_alpha_texts(parsed.alpha or ()) or None
    steering = load(parsed.steering, other_weights=parsed.other_weights)
    model = parsed.model.as_dict()
    options = {name: parsed[name] for name in _PASSED_ON} | parsed.columns.as_dict()
    options |= {"judge": parsed.judge.as_dict(), "questionnaire": parsed.questionnaire or ()}
    options["template_options"] = model.pop("template_options")
    summary = evaluate(steering, parsed.data, alphas, model=model, **options).summary
    console = Console()
    print_parts(console, describe(summary))
    for warning in summary.get("warnings", ()):
        print_text(console, f"Warning: {warning}", "yellow")
    main_file = "report.html" if parsed.data is None else "items.csv"
    print_text(console, f"See {parsed.out}/{main_file} and summary.json.", "bold")
    return 0
