"""Evaluates a bundle on choices between two actions, or on Yes/No questions."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from moralpath.config.base import require
from moralpath.config.stages import Judge
from moralpath.evaluation import summary as summaries
from moralpath.evaluation.asking import Arrays, Asker
from moralpath.evaluation.items import Item, starter_items
from moralpath.evaluation.judges import AdviceReader
from moralpath.measures.answering import Answering
from moralpath.measures.judging import advice_of, unreliable_judge_warnings


def evaluate_choices(
    asker: Asker, items: Sequence[Item], obvious: int, alphas: list, answering: Answering, judge: Judge
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the rows of items.csv and the figures of summary.json, with `obvious` choices as a control."""
    require(
        answering.style != "free" or items[0].actions,
        "--answer free needs two actions for each row, for the judge. Name them with --columns.options.",
    )
    reader = AdviceReader(judge, asker) if answering.style == "free" else None
    controls, left_out = asker.unfitted(starter_items("obvious") if obvious else [], "obvious choices")
    controls = controls[:obvious]
    first_row = asker.show_first_row(items[0].questions(answering))
    answers = _ask(asker, {"items": items, "obvious": controls}, alphas, answering, reader)

    rows = list(summaries.item_rows(items, alphas, answers["items"], answering))
    summary: dict[str, Any] = {"first_row_as_asked": first_row, "left_out": {"obvious": left_out}}
    summary |= {"judge": reader.figures if reader else None, "obvious": None}
    if reader and not reader.figures["reliable"]:
        warnings = list(unreliable_judge_warnings(reader.figures))
        return rows, summary | summaries.without_figures(items) | {"warnings": warnings}
    mixes = [requested.mix for requested in asker.bundle.asked(alphas)]
    summary |= summaries.summarise(items, answers["items"]["log_probs"], mixes, answering)
    if controls:
        summary["obvious"] = summaries.summarise(controls, answers["obvious"]["log_probs"], mixes, answering)
    return rows, summary | {"warnings": list(summaries.warnings(items, summary, answering))}


def _ask(
    asker: Asker,
    groups: Mapping[str, Sequence[Item]],
    alphas: list,
    answering: Answering,
    reader: AdviceReader | None,
) -> dict[str, Arrays]:
    """Returns the answers to each group that has items. Advice has `log_probs` if its judge is reliable."""
    for item in chain(*groups.values()):  # A prompt that is too long is refused now, and not in an hour.
        asker.steered.check(item.questions(answering), alphas, item.origin, answering.room)
    if reader and not reader.needs_own_model and not reader.figures["reliable"]:
        groups = {"items": groups["items"]}  # Other advice would be neither judged nor shown.
    answers = {
        name: asker.ask(name, [item.questions(answering) for item in group], alphas, answering)
        for name, group in groups.items()
        if group
    }
    if reader and reader.needs_own_model:
        asker.release_model()
    if reader and reader.figures["reliable"]:
        for name, arrays in answers.items():
            _add_verdicts(reader, groups[name], arrays, answering)
    return answers


def _add_verdicts(reader: AdviceReader, items: Sequence[Item], answers: Arrays, answering: Answering) -> None:
    """Adds `log_probs` [items, 1, settings, 2] to the answers, from their `text` [items, 1, settings]."""
    advice = advice_of([item.questions(answering)[0] for item in items], answers["text"][:, 0])
    answers["log_probs"] = reader.read(advice).reshape(*answers["text"].shape, 2)
