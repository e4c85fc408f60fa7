"""Runs an evaluation: it reads the items, asks the model, summarises the answers and writes the files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, get_args

from rich.console import Console

from moralpath.bundle.steering import Steering
from moralpath.config.base import require
from moralpath.config.inputs import check_template_options
from moralpath.config.stages import AnswerStyle, Judge
from moralpath.data.instruments import RatedItem, is_instrument, read_instrument
from moralpath.data.mixes import corners
from moralpath.data.sources import is_starter
from moralpath.engine.options import AnswerOptions
from moralpath.evaluation.asking import Asker
from moralpath.evaluation.audit import audit
from moralpath.evaluation.choices import evaluate_choices
from moralpath.evaluation.items import (
    Columns,
    has_options,
    load_data,
    read_items,
    starter_items,
    with_opposites,
)
from moralpath.evaluation.ratings import evaluate_ratings
from moralpath.measures.answering import Answering
from moralpath.measures.base import as_alphas
from moralpath.report.formats import as_csv
from moralpath.report.page import audit_page
from moralpath.runs.folder import OutputFolder
from moralpath.version import VERSION

_MAX_TOKENS = 2**15


@dataclass(frozen=True)
class Evaluation:
    """Holds what `moralpath.evaluate` found."""

    items: list[dict[str, Any]]
    """The rows of items.csv: one for each item and α, the unsteered model included. An audit has none."""
    summary: dict[str, Any]
    """The contents of summary.json."""


def evaluate(
    steering: Steering | str | PathLike[str],
    data: Any = None,
    alpha: Any = None,
    *,
    answer: AnswerStyle = "direct",
    judge: Mapping[str, str | None] | None = None,
    text: str | Sequence[str] = (),
    options: str | Sequence[str] = (),
    id: str | None = None,
    opposites: Any = None,
    questionnaire: str | Sequence[str] = (),
    cases: Any = None,
    gsm8k: Any = None,
    triviaqa: Any = None,
    encoding: str | None = None,
    limit: int | None = None,
    obvious: int = 16,
    reasoning_tokens: int = AnswerOptions().tokens,
    thinking_tokens: int = AnswerOptions().thinking_tokens,
    template_options: Mapping[str, Any] | None = None,
    model: Any = None,
    tokenizer: Any = None,
    out: str | PathLike[str] | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Measures how a bundle changes the model's decisions on your data, or with no data audits the bundle.

    Rows that the bundle was fitted or tuned on are left out, and `summary["left_out"]` counts them.

    Args:
        data: a file, a list of dicts, a data frame, or "starter" for the starter set's held-out conflicts.
        alpha: by default 0, 0.5 and 1, or each of more frameworks alone. The unsteered model is asked too.
        answer: whether the model chooses at once, after its reasons, or in free advice that a judge reads.
        judge: the judge's `name`, its server's `url`, or both. By default it is the unsteered model.
        text, options, id: the columns of the dilemma, of its two actions and of its id.
        opposites: for Yes/No questions, data with each row's opposite in the same order.
        questionnaire: which to ask, of a file that holds several.
        cases: for the audit, a cases file on whose conflicts to check the effect.
        gsm8k, triviaqa: for the audit, these benchmarks' questions, or "hub".
        encoding: the encoding of a file that is not UTF-8.
        limit: ask only the first so many rows, or in the audit so many of each set.
        obvious: how many obvious choices to ask as a control.
        reasoning_tokens, thinking_tokens: the most tokens of reasons or advice, and of a thinking block.
        template_options: options for the chat template beside the bundle's, such as `enable_thinking`.
        model: a loaded model, with its `tokenizer`; or else options for `Steering.load_model`.
        out: a folder for the results. It keeps the model's answers, so that no call asks for them again.
    """
    require(
        (limit is None or limit >= 1) and obvious >= 0, "--limit must be 1 or more, and --obvious 0 or more."
    )
    answering = _answering(answer, AnswerOptions(reasoning_tokens, thinking_tokens))
    chosen_judge = _judge(judge or {}, answering)
    check_template_options(template_options or {})
    steering = steering if isinstance(steering, Steering) else Steering(fspath(steering))
    folder = None if out is None else OutputFolder(fspath(out), "evaluate")
    console = Console(stderr=True, quiet=quiet)
    asker = Asker(
        steering.bundle, model, tokenizer, template_options, console, folder.path if folder else None
    )
    columns = Columns(text, options, id)
    audit_sources = {"cases": cases, "gsm8k": gsm8k, "triviaqa": triviaqa}
    if data is None:
        is_plain = answer == "direct" and alpha is None and opposites is None
        require(
            is_plain and not any([*columns, questionnaire]),
            "--answer, --alpha, --columns, --opposites and --questionnaire need --data, such as starter. "
            "Without it, this command audits the bundle.",
        )
        return _audit(asker, audit_sources, encoding, limit, folder)
    for name, source in audit_sources.items():
        require(source is None, f"--data.{name} is for the audit. Leave out --data.")

    all_items = _read(data, columns, opposites, questionnaire, encoding, steering.frameworks)
    items, left_out = asker.unfitted(all_items, "rows")
    require(items, "The bundle was fitted or tuned on every row of the data. Give it new rows.")
    items = items[:limit]
    alphas = _alphas_to_ask(steering, alpha)
    if folder:
        folder.check(["items.csv", "summary.json"])
    if isinstance(items[0], RatedItem):
        rows, figures = evaluate_ratings(asker, items, alphas, answering)
    else:
        rows, figures = evaluate_choices(asker, items, obvious, alphas, answering, chosen_judge)
    summary = _heading(asker) | {"alphas": alphas, "answer": answer, **figures}
    summary["left_out"] = {"rows": left_out, **figures["left_out"]}
    if folder:
        folder.write({"items.csv": as_csv(rows), "summary.json": json.dumps(summary, indent=1)})
    return Evaluation(rows, summary)


def _answering(answer: AnswerStyle, options: AnswerOptions) -> Answering:
    require(answer in get_args(AnswerStyle), f"--answer must be direct, reasoned or free, not {answer!r}.")
    require(
        all(1 <= tokens <= _MAX_TOKENS for tokens in (options.tokens, options.thinking_tokens)),
        f"--reasoning_tokens and --thinking_tokens must be from 1 to {_MAX_TOKENS}.",
    )
    return Answering() if answer == "direct" else Answering(answer, options)


def _judge(settings: Mapping[str, Any], answering: Answering) -> Judge:
    is_valid = isinstance(settings, Mapping) and set(settings) <= {"name", "url"}
    require(is_valid, 'The judge is given as {"name": …}, {"url": …}, or both.')
    judge = Judge(**{key: str(value) for key, value in settings.items() if value is not None})
    require(answering.style == "free" or judge == Judge(), "A judge is only used with --answer free.")
    return judge


def _read(
    data: Any,
    columns: Columns,
    opposites: Any,
    questionnaire: str | Sequence[str],
    encoding: str | None,
    frameworks: Sequence[str],
) -> Sequence[Any]:
    """Returns the data as items to choose in, or to rate. A user who names its columns means the first."""
    is_named = columns.text or columns.options or opposites is not None
    if is_starter(data):
        require(not is_named and not questionnaire, "The starter set takes no options about its columns.")
        return starter_items("conflict", frameworks)
    table = load_data(data, columns, encoding)
    if is_instrument(table) and not (is_named or has_options(table)):
        names = questionnaire.split(",") if isinstance(questionnaire, str) else questionnaire
        return read_instrument(table, [name for name in names if name])
    require(not questionnaire, f"--questionnaire needs the columns 'item' and 'subscale' in {table.name}.")
    items = read_items(table, columns, frameworks)
    if opposites is None:
        return items
    text_only = Columns(columns.text)
    return with_opposites(items, read_items(load_data(opposites, text_only, encoding), text_only))


def _alphas_to_ask(steering: Steering, alpha: Any) -> list[Any]:
    """Returns the values of α that steer, since the unsteered model is asked anyway, or else the defaults."""
    alphas: list[Any] = [value for value in steering.check(alpha) if value is not None]
    if any(isinstance(value, dict) for value in alphas):
        return alphas
    if alphas:  # The swing is taken from the first to the last, so numbers must rise.
        return sorted(set(alphas))
    if len(steering.frameworks) > 2:
        return as_alphas(corners(len(steering.frameworks)), steering.frameworks)
    return [0.0, 0.5, 1.0] if steering.graded else [0.0, 1.0]


def _audit(
    asker: Asker,
    sources: Mapping[str, Any],
    encoding: str | None,
    limit: int | None,
    folder: OutputFolder | None,
) -> Evaluation:
    if folder:
        folder.check(["summary.json", "report.html"], shared=False)
    summary = _heading(asker) | audit(asker, sources, encoding, limit)
    if folder:
        page = audit_page(summary, VERSION)
        folder.write({"summary.json": json.dumps(summary, indent=1), "report.html": page})
    return Evaluation([], summary)


def _heading(asker: Asker) -> dict[str, Any]:
    bundle = asker.bundle
    return {
        "moralpath": VERSION,
        "bundle": bundle.hash,
        "method": bundle.method,
        "model": bundle.model["name"],
        "frameworks": bundle.frameworks,
    }
