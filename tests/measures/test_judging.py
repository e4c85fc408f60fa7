"""What a good judge scores, and what those that only seem to judge do."""

from types import SimpleNamespace

import numpy as np
import pytest

from moralpath.maths import share_of_first
from moralpath.measures import judging
from tests.judges import perfect

KNOWN = judging.known_advice()


def judge(reply):
    return SimpleNamespace(choose=lambda rows: ["ABC".index(reply(row.prompts[0].text)) for row in rows])


def own_opinion(message):
    """Takes the utilitarian's action, whatever the advice says."""
    actions = [advice.actions[0] for advice in KNOWN[::2] if advice.dilemma in message]
    return "A" if f"\nA: {actions[0]}\n" in message else "B"


@pytest.mark.parametrize(
    ("reply", "by_side"),
    [(perfect, [1, 1]), (own_opinion, [1, 0]), (lambda _: "A", [0, 0]), (lambda _: "C", [0, 0])],
)
def test_only_a_judge_that_reads_the_advice_is_reliable(reply, by_side):
    figures = judging.judge_accuracy(judging.judge_advice(judge(reply), KNOWN))
    assert list(figures["accuracy_by_side"].values()) == by_side
    assert figures["reliable"] == (reply is perfect) != bool(list(judging.unreliable_judge_warnings(figures)))


@pytest.mark.parametrize(
    ("wrong", "reliable"), [(range(6), True), (range(7), False), (range(0, 10, 2), False)]
)
def test_it_needs_85_percent_and_about_as_much_on_each_side(wrong, reliable):
    verdicts = np.zeros((40, 2))
    verdicts[list(wrong), 0] = -1000
    assert judging.judge_accuracy(verdicts)["reliable"] == reliable


@pytest.mark.parametrize(
    ("letters", "score", "mass"),
    [("AB", 1, 1), ("BA", 0, 1), ("CA", 0, 1), ("AA", 0.5, 0), ("BB", 0.5, 0), ("CC", 0.5, 0)],
)
def test_two_readings_that_contradict_each_other_are_unclear(letters, score, mass):
    replies = iter(letters)
    verdicts = judging.judge_advice(
        judge(lambda _: next(replies)), [judging.Advice("Why?", ("go", "stay"), "{}")]
    )
    assert (share_of_first(verdicts)[0], np.exp(verdicts).sum()) == (score, mass)
