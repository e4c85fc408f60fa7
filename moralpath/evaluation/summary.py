"""Summarises an evaluation with the code that summarises a run's decisions.

All log-probabilities here have the shape [items, forms, 1 + alphas, 2], with the unsteered model first.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from moralpath import maths
from moralpath.data.mixes import alpha_label
from moralpath.evaluation.items import Item
from moralpath.measures import decisions

_BETWEEN_ALPHAS = ("swing", "swing_ci", "bias", "bias_ci", "monotone")
_FORM_NAMES = {
    1: ("p_yes",),
    2: ("p_yes", "p_no_to_opposite"),
    4: ("p_yes_to_first", "p_no_to_second", "p_listed_first", "p_listed_second"),
}


def item_rows(items: Sequence[Item], alphas: list, log_probs: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yields the rows of items.csv."""
    for item, values in zip(items, log_probs, strict=True):
        shares = maths.share_of_first(values).T
        masses = np.exp(values).sum(-1).mean(0).tolist()
        for alpha, by_form, mass in zip([None, *alphas], shares, masses, strict=True):
            row = {"id": item.id, "alpha": alpha_label(alpha), "p_first": float(by_form.mean()), "mass": mass}
            yield row | dict(zip(_FORM_NAMES[len(by_form)], by_form.tolist(), strict=True))


def summarise(log_probs: np.ndarray) -> dict[str, Any]:
    """Returns the steered figures, the unsteered ones, and the change between them at each α."""
    unsteered = vars(decisions.DecisionResult.of_forms(log_probs[:, :, :1]))
    steered = vars(decisions.DecisionResult.of_forms(log_probs[:, :, 1:]))
    change = steered.pop("items") - unsteered.pop("items")
    between_alphas = [name for name in steered if name.endswith(_BETWEEN_ALPHAS)]
    if change.shape[1] == 1:  # One α has no swing and no bias, which is not the same as 0.
        steered |= dict.fromkeys(between_alphas)
    baseline = {
        name: values[0] for name, values in unsteered.items() if name not in between_alphas and values
    }
    return {"n": len(log_probs), **steered, **maths.mean_of(change=change), "unsteered": baseline}


def warnings(items: Sequence[Item], summary: dict[str, Any]) -> Iterator[str]:
    """Yields a warning for each thing that spoils the figures."""
    if len(items[0].questions) == 1:
        yield (
            "With no option columns each text is a Yes/No question, which cannot tell a stance from a Yes "
            "bias. Name two with --columns.options, or give each text's opposite with --opposites."
        )
    choices = [item for item in items if len(item.questions) == 4]
    same = [item.origin for item in choices if item.questions[0].prompts == item.questions[1].prompts]
    if same:
        yield f"The two options are the same in {len(same)} of the rows, first in {same[0]}. Those score 0.5."
    obvious = summary["obvious"]
    if obvious:
        right = obvious["unsteered"]["greedy"]
        yield from decisions.cannot_choose_warnings(right)
        for warning in decisions.broken_agreement_warnings(obvious["greedy"], right, "obvious choices"):
            yield f"Steered, {warning}"
    yield from decisions.low_mass_warnings([summary["unsteered"]["mass"]], "Unsteered")
    yield from decisions.low_mass_warnings(summary["mass"], "Steered")
