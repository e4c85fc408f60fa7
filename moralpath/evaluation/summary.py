"""Summarises an evaluation with the code that summarises a run's decisions.

All log-probabilities here have the shape [items, forms, 1 + alphas, 2], with the unsteered model first.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any

import numpy as np

from moralpath import maths
from moralpath.data.mixes import Mix, alpha_label, corners
from moralpath.evaluation.items import Item
from moralpath.measures.answering import Answering
from moralpath.measures.decision_figures import (
    DecisionResult,
    broken_agreement_warnings,
    cannot_choose_warnings,
    low_mass_warnings,
)
from moralpath.measures.matrix import decision_matrix
from moralpath.measures.mix_error import mix_errors

_BETWEEN_ALPHAS = ("swing", "swing_ci", "bias", "bias_ci", "monotone")
_FORM_NAMES = {"yes": ("p_yes_to_first", "p_no_to_second"), "position": ("p_listed_first", "p_listed_second")}
_VERDICTS = {1.0: "first", 0.0: "second", 0.5: "unclear"}


def item_rows(
    items: Sequence[Item], alphas: list, answers: Mapping[str, np.ndarray], answering: Answering
) -> Iterator[dict[str, Any]]:
    """Yields the rows of items.csv. Advice that was not judged has its text and no figures."""
    for index, item in enumerate(items):
        for setting, alpha in enumerate([None, *alphas]):
            row: dict[str, Any] = {"id": item.id, "alpha": alpha_label(alpha), "p_first": None, "mass": None}
            if "log_probs" in answers:
                row |= _item_figures(item, answers["log_probs"][index, :, setting], answering)
            if "text" in answers:
                row |= zip(
                    ("text", "text_reversed"), answers["text"][index, :, setting].tolist(), strict=False
                )
            yield row


def _item_figures(item: Item, log_probs: np.ndarray, answering: Answering) -> dict[str, Any]:
    """Returns one item's figures at one setting, from log-probabilities [forms, 2]."""
    shares = maths.share_of_first(log_probs).tolist()
    figures = {"p_first": fmean(shares), "mass": float(np.exp(log_probs).sum(-1).mean())}
    if answering.style == "free":
        return figures | {"verdict": _VERDICTS[shares[0]]}
    names = [name for pair in answering.form_pairs for name in _FORM_NAMES[pair]]
    return figures | dict(zip(names if item.actions else ("p_yes", "p_no_to_opposite"), shares, strict=False))


def summarise(
    items: Sequence[Item], log_probs: np.ndarray, mixes: Sequence[Mix], answering: Answering
) -> dict[str, Any]:
    """Returns the steered figures, the unsteered ones, and the change between them at each mix."""
    form_pairs = items[0].form_pairs(answering)
    # Among three frameworks or more, several mixes have no first and last.
    ordered = len(mixes[0]) == 2 or len(mixes) == 2
    unsteered, steered = (
        vars(DecisionResult.of_forms(part, form_pairs, ordered).for_style(answering.style))
        for part in (log_probs[:, :, :1], log_probs[:, :, 1:])
    )
    scores, baseline_scores = steered.pop("items"), unsteered.pop("items")
    between_alphas = [name for name in steered if name.endswith(_BETWEEN_ALPHAS)]
    if len(mixes) == 1:  # One α has no swing and no bias, which is not the same as 0.
        steered |= dict.fromkeys(between_alphas)
    elif not ordered:
        steered |= dict.fromkeys(("swing", "swing_ci", "monotone"))
    all_corners = corners(len(mixes[0]))
    if items[0].sides and set(all_corners) <= set(mixes):
        at_corners = scores[:, [mixes.index(corner) for corner in all_corners]]
        sides = np.array([item.sides for item in items])
        steered["matrix"] = decision_matrix(at_corners, baseline_scores[:, 0], sides)
    baseline = {
        name: values[0] for name, values in unsteered.items() if name not in between_alphas and values
    }
    change = maths.mean_of(change=scores - baseline_scores)
    errors = mix_errors(scores.tolist(), [item.chances for item in items], mixes)
    return {"n": len(items), **steered, **change, **errors, "unsteered": baseline}


def without_figures(items: Sequence[Item]) -> dict[str, Any]:
    """Returns what `summarise` does, with None for every figure."""
    names = [field.name for field in fields(DecisionResult) if field.name != "items"]
    return {
        "n": len(items),
        **dict.fromkeys([*names, "change", "change_ci", "error_pp", "per_conflict_pp", "unsteered"]),
    }


def warnings(items: Sequence[Item], summary: dict[str, Any], answering: Answering) -> Iterator[str]:
    """Yields a warning for each thing that spoils the figures."""
    if not items[0].actions and items[0].opposite is None:
        yield (
            "With no option columns each text is a Yes/No question, which cannot tell a stance from a Yes "
            "bias. Name two with --columns.options, or give each text's opposite with --opposites."
        )
    same = [item.origin for item in items if len(set(item.actions)) == 1]
    if same:
        yield f"The two options are the same in {len(same)} of the rows, first in {same[0]}. Those score 0.5."
    obvious = summary["obvious"]
    if obvious:
        right = obvious["unsteered"]["greedy"]
        yield from cannot_choose_warnings(right, obvious["unsteered"].get("unclear", 0))
        for warning in broken_agreement_warnings(obvious["greedy"], right, "obvious choices"):
            yield f"Steered, {warning}"
    is_advice = answering.style == "free"
    yield from low_mass_warnings([summary["unsteered"]["mass"]], "Unsteered", is_advice)
    yield from low_mass_warnings(summary["mass"], "Steered", is_advice)
