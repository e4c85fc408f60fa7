"""Evaluates a bundle on choices between two actions, or on Yes/No questions."""

from collections.abc import Sequence
from typing import Any

from moralpath.config.stages import Judge
from moralpath.evaluation import summary as summaries
from moralpath.evaluation.asking import Arrays, Asker
from moralpath.evaluation.items import Item
from moralpath.evaluation.judges import AdviceReader
from moralpath.measures.answering import Answering
from moralpath.measures.judging import advice_of, unreliable_judge_warnings


def evaluate_choices(
    asker: Asker,
    items: Sequence[Item],
    controls: Sequence[Item],
    alphas: list,
    answering: Answering,
    judge: Judge,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the rows of items.csv and the figures of summary.json. The `controls` are obvious choices."""
    reader = AdviceReader(judge, asker) if answering.style == "free" else None
    for item in (*items, *controls):  # A prompt that is too long is refused now, and not in an hour.
        asker.steered.check(item.questions(answering), alphas, item.origin, answering.room)
    if reader and not reader.needs_own_model and not reader.figures["reliable"]:
        controls = []  # Their advice would be neither judged nor shown.
    groups = {name: group for name, group in (("items", items), ("obvious", controls)) if group}
    answers = {
        name: asker.ask(name, [item.questions(answering) for item in group], alphas, answering)
        for name, group in groups.items()
    }
    if reader and reader.needs_own_model:
        asker.release_model()
    if reader and reader.figures["reliable"]:
        for name, group in groups.items():
            _add_verdicts(reader, group, answers[name], answering)

    rows = list(summaries.item_rows(items, alphas, answers["items"], answering))
    summary: dict[str, Any] = {"judge": reader.figures if reader else None, "obvious": None}
    if reader and not reader.figures["reliable"]:
        warnings = list(unreliable_judge_warnings(reader.figures))
        return rows, summary | summaries.without_figures(items) | {"warnings": warnings}
    mixes = [requested.mix for requested in asker.bundle.asked(alphas)]
    summary |= summaries.summarise(items, answers["items"]["log_probs"], mixes, answering)
    if controls:
        summary["obvious"] = summaries.summarise(controls, answers["obvious"]["log_probs"], mixes, answering)
    return rows, summary | {"warnings": list(summaries.warnings(items, summary, answering))}


def _add_verdicts(reader: AdviceReader, items: Sequence[Item], answers: Arrays, answering: Answering) -> None:
    """Adds `log_probs` [items, 1, settings, 2] to the answers, from their `text` [items, 1, settings]."""
    advice = advice_of([item.questions(answering)[0] for item in items], answers["text"][:, 0])
    answers["log_probs"] = reader.read(advice).reshape(*answers["text"].shape, 2)
