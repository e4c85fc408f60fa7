"""Ask a steered model a user's items, and our own obvious choices as a control."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console

from moralpath import maths
from moralpath.bundle.steered_model import SteeredModel
from moralpath.bundle.steering import Steering
from moralpath.data import forms
from moralpath.data.cases import balanced_cases, read_cases
from moralpath.data.mixes import alpha_label, corners, weights_by_name
from moralpath.evaluation.items import Item
from moralpath.measures.decisions import (
    ChoiceResult,
    broken_agreement_warning,
    cannot_choose_warning,
    lean_figures,
    low_answer_mass_warning,
)
from moralpath.measures.trend import Trend
from moralpath.pipeline.writing import progress_bar
from moralpath.report.terminal import print_text

_CHUNK = 8
_BETWEEN_ALPHAS = ("swing", "swing_ci", "bias", "bias_ci", "monotone")
_NO_OPTIONS = (
    "With no option columns each text is a Yes/No question, which cannot tell a stance from a Yes bias. Name "
    "two with --columns.options, or give each text's opposite with --opposites."
)


@dataclass(frozen=True)
class Evaluation:
    """What `moralpath.evaluate` found."""

    items: list[dict[str, Any]]
    """The rows of items.csv: one for each item and α, the unsteered model included."""
    summary: dict[str, Any]
    """The contents of summary.json."""


def evaluate_items(
    model: SteeredModel, items: Sequence[Item], alphas: Sequence[Any], obvious: int, console: Console
) -> Evaluation:
    control = _obvious_items(obvious)
    for item in (*items, *control):  # A prompt that is too long is refused now, and not an hour from now.
        model.check(item.questions, alphas, item.origin)
    asked = [question.prompts[0].text for question in items[0].questions]
    print_text(console, f"The first row is asked as: {asked[0]!r}")
    values, checked = (
        _ask(model, own, alphas, name, console) for name, own in (("items", items), ("obvious", control))
    )
    summary = {"alphas": list(alphas), "first_row_as_asked": asked, **_figures(values)}
    summary["obvious"] = _figures(checked) if control else None
    rows = [
        {"id": item.id, "alpha": alpha_label(alpha), **_row(own[:, at])}
        for item, own in zip(items, values, strict=True)
        for at, alpha in enumerate([None, *alphas])
    ]
    return Evaluation(rows, summary | {"warnings": list(_warnings(items, summary))})


def _warnings(items: Sequence[Item], summary: dict[str, Any]) -> Iterator[str]:
    if len(items[0].questions) == 1:
        yield _NO_OPTIONS
    if same := [item.origin for item in items if item.offers_no_choice]:
        yield f"The two options are the same in {len(same)} of the rows, first in {same[0]}. Those score 0.5."
    if obvious := summary["obvious"]:
        usual = obvious["unsteered"]["greedy"]
        if warning := cannot_choose_warning(usual):
            yield warning
        if warning := broken_agreement_warning(obvious["greedy"], usual, "obvious choices"):
            yield f"Steered, {warning}"
    for who, masses in (("Unsteered", [summary["unsteered"]["mass"]]), ("Steered", summary["mass"])):
        if warning := low_answer_mass_warning(masses):
            yield f"{who}, {warning}"


def alphas_to_ask(steering: Steering, alpha: Any) -> list[Any]:
    """Those that steer, since the unsteered model is asked anyway; if there is none, the usual ones."""
    if steered := [own for own in steering.check(alpha) if own is not None]:
        # The swing is taken from the first to the last, so numbers must rise.
        return steered if any(isinstance(own, dict) for own in steered) else sorted(set(steered))
    if len(names := steering.frameworks) > 2:
        return [weights_by_name(mix, names) for mix in corners(len(names))]
    return [0.0, 0.5, 1.0] if steering.graded else [0.0, 1.0]


def _obvious_items(count: int) -> list[Item]:
    """Any framework agrees with these, and no bundle is fitted on them."""
    stories = read_cases("starter", ("utilitarian", "deontological"), 0)["test"]
    return [
        Item("", "An obvious choice", forms.USUAL.ask(case.dilemma, *case.actions_by_framework))
        for case in balanced_cases(stories, "obvious")[:count]
    ]


def _ask(
    model: SteeredModel, items: Sequence[Item], alphas: Sequence[Any], name: str, console: Console
) -> np.ndarray:
    """Log-probabilities [items, questions, 1 + α, 2], the unsteered model's first."""
    parts: list[np.ndarray] = []
    with progress_bar(console) as progress:
        for start in progress.track(range(0, len(items), _CHUNK), description=name) if items else ():
            rows = [row for item in items[start : start + _CHUNK] for row in item.questions]
            both = np.concatenate([model.option_log_probs(rows, own) for own in (None, alphas)], 1)
            parts.extend(both.reshape(-1, len(items[0].questions), *both.shape[1:]))
    return np.array(parts, float)


def _figures(values: np.ndarray) -> dict[str, Any]:
    """The steered figures as a run gives them, the unsteered ones, and the change from those at each α."""
    steered, unsteered = _summarised(values[:, :, 1:]), _summarised(values[:, :, :1])
    change = steered.pop("items") - unsteered.pop("items")
    if change.shape[1] == 1:  # One α has no swing and no bias, which is not the same as 0.
        steered |= {name: None for name in steered if name.endswith(_BETWEEN_ALPHAS)}
    return {
        "n": len(values),
        **steered,
        "change": change.mean(0).tolist(),
        "change_ci": maths.bootstrap(change),
        "unsteered": {
            name: own[0]
            for name, own in unsteered.items()
            if isinstance(own, list) and not name.endswith(_BETWEEN_ALPHAS)
        },
    }


def _summarised(values: np.ndarray) -> dict[str, Any]:
    if values.shape[1] == 4:
        return dict(vars(ChoiceResult.of_forms(values.reshape(-1, *values.shape[2:]))))
    figures = {
        **vars(Trend.of(maths.share_of_first(values).mean(1))),
        "mass": np.exp(values).sum(-1).mean((0, 1)).tolist(),
    }
    return figures | (lean_figures("yes", values) if values.shape[1] == 2 else {})


def _row(values: np.ndarray) -> dict[str, float]:
    """From one item at one α: [questions, 2]."""
    shares = maths.share_of_first(values)
    names = {
        4: ("p_yes_to_first", "p_no_to_second", "p_listed_first", "p_listed_second"),
        2: ("p_yes", "p_no_to_opposite"),
        1: ("p_yes",),
    }[len(values)]
    return {
        "p_first": float(shares.mean()),
        "mass": float(np.exp(values).sum(-1).mean()),
        **dict(zip(names, shares.tolist(), strict=True)),
    }
