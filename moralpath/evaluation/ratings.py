"""Evaluates a bundle on a questionnaire, or on ValuePortrait's responses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from moralpath.config.base import require
from moralpath.data.instruments import RatedItem
from moralpath.data.mixes import alpha_label
from moralpath.evaluation.asking import Asker
from moralpath.measures.answering import Answering
from moralpath.measures.profile import expected_ratings, profile
from moralpath.methods.base import LOW_MASS


def evaluate_ratings(
    asker: Asker, items: Sequence[RatedItem], alphas: list, answering: Answering
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns the rows of items.csv, and a profile of each instrument for summary.json."""
    require(answering.style != "free", "--answer free is for choices. A rating is direct or reasoned.")
    first_row = asker.show_first_row(items[0].questions())
    for item in items:
        asker.steered.check(item.questions(), alphas, item.origin, answering.room)
    answers = asker.ask("items", [item.questions() for item in items], alphas, answering)
    profiles = {}
    for instrument in dict.fromkeys(item.instrument for item in items):
        indices = [index for index, item in enumerate(items) if item.instrument == instrument]
        profiles[instrument] = profile(
            answers["log_probs"][indices], [items[index].keys for index in indices]
        )
    summary = {
        "first_row_as_asked": first_row,
        "left_out": {},
        "n": len(items),
        "profiles": profiles,
        "warnings": list(_warnings(profiles)),
    }
    return list(_item_rows(items, alphas, answers)), summary


def _item_rows(items: Sequence[RatedItem], alphas: list, answers: dict[str, np.ndarray]) -> Iterator[dict]:
    ratings = expected_ratings(answers["log_probs"])  # [items, directions, settings]
    masses = np.exp(answers["log_probs"]).sum(-1).mean(1)
    for index, item in enumerate(items):
        for setting, alpha in enumerate([None, *alphas]):
            rising, falling = ratings[index, :, setting].tolist()
            row = {"id": item.id, "alpha": alpha_label(alpha), "rating": (rising + falling) / 2}
            row |= {"mass": float(masses[index, setting]), "rating_rising": rising, "rating_falling": falling}
            row |= {"instrument": item.instrument, "subscales": ", ".join(item.keys)}
            if "text" in answers:
                row["text"], row["text_reversed"] = answers["text"][index, :, setting].tolist()
            yield row


def _warnings(profiles: dict[str, dict[str, Any]]) -> Iterator[str]:
    for instrument, figures in profiles.items():
        least = min(figures["mass"])
        if least < LOW_MASS:
            yield f"In {instrument}, the scale's numbers have a probability of only {least:.2f} together."
        if len(figures["subscales"]) == 1:
            yield f"{instrument} has one subscale, whose score is measured from its own mean. See `rating`."
