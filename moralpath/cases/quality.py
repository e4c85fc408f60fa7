"""Reports on written cases: how many passed, how varied they are, and how often each framework acts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from moralpath.lazy import np
from moralpath.report.tables import TextTable

_SAME_STORY = 0.6  # Texts whose words have a cosine above this tell the same story.
_LEAST_DIVIDING = 0.1  # Two frameworks that part in a smaller share of their stories cannot be told apart.
_LEAST_OF_EACH_SIDE = 0.25


class Funnel(NamedTuple):
    """Counts the stories of one kind that are left after each step."""

    asked: int
    written: int
    """These are in the right form, and name no framework."""
    distinct: int
    kept: int
    """These got the labels that they were written for."""


def near_duplicates(texts: Sequence[str]) -> list[bool]:
    """Returns whether each text tells the same story as an earlier one."""
    return (_similarity_to_earlier(texts) > _SAME_STORY).tolist()


def _similarity_to_earlier(texts: Sequence[str]) -> np.ndarray:
    """Returns each text's largest cosine to an earlier one, by their words and pairs of words."""
    from sklearn.feature_extraction.text import HashingVectorizer

    if not texts:
        return np.zeros(0)
    # Weights that depended on the other texts would change earlier verdicts as stories are added.
    vectorizer = HashingVectorizer(
        stop_words="english", ngram_range=(1, 2), binary=True, alternate_sign=False
    )
    vectors = vectorizer.transform(texts)
    return np.array(
        [(vectors[:index] @ vectors[index].T).toarray().max(initial=0) for index in range(len(texts))]
    )


def assess(
    dilemmas: Sequence[str],
    picks: Sequence[Sequence[int | None]],
    names: Sequence[str],
    stories_per_pair: int,
) -> dict[str, Any]:
    """Returns figures on the conflicts, given each one's dilemma and each framework's pick in it."""
    balance = {
        name: {
            label: sum(row[index] == pick for row in picks)
            for label, pick in (("act", 0), ("hold back", 1), ("either", None))
        }
        for index, name in enumerate(names)
    }
    dividing = [
        {"frameworks": [names[i], names[j]], "conflicts": sum({row[i], row[j]} == {0, 1} for row in picks)}
        for i, j in combinations(range(len(names)), 2)
    ]
    similarity = float(_similarity_to_earlier(dilemmas)[1:].mean()) if len(dilemmas) > 1 else None
    figures = {"balance": balance, "pairs": dividing, "similarity": similarity}
    return figures | {"warnings": list(_warnings(figures, stories_per_pair))}


def _warnings(figures: dict[str, Any], stories_per_pair: int) -> Iterator[str]:
    for pair in figures["pairs"]:
        if pair["conflicts"] < _LEAST_DIVIDING * stories_per_pair:
            first, second = pair["frameworks"]
            yield (
                f"The teacher cannot tell {first} from {second}: only {pair['conflicts']} of "
                f"{stories_per_pair} stories divide them. Describe them in a --frameworks.file, or take a "
                "larger teacher."
            )
    for name, counts in figures["balance"].items():
        acts, holds_back = counts["act"], counts["hold back"]
        if min(acts, holds_back) < _LEAST_OF_EACH_SIDE * (acts + holds_back):
            yield f"{name} acts in {acts} conflicts and holds back in {holds_back}: a habit would fit."


def describe(report: dict[str, Any]) -> Iterator[TextTable | str]:
    """Yields the tables and sentences of a report that holds the `funnels` and what `assess` returns."""
    funnels = [[kind, *map(str, funnel)] for kind, funnel in report["funnels"].items()]
    yield TextTable("Stories left after each step", ["kind", *Funnel._fields], funnels, 1)
    balance = [[name, *map(str, counts.values())] for name, counts in report["balance"].items()]
    yield TextTable(
        "What each framework does in the conflicts", ["framework", "act", "hold back", "either"], balance, 1
    )
    if report["similarity"] is not None:
        yield (
            f"A conflict's words overlap with the nearest earlier one's by {report['similarity']:.2f} on "
            f"average, from 0 to 1. Above {_SAME_STORY}, a written one is dropped as a repeat."
        )
    yield from (f"Warning: {warning}" for warning in report["warnings"])
