"""Each figure for three frameworks, on made-up scores whose answers are known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from moralpath.measures.base import Scores
from moralpath.measures.registry import MEASURES
from tests import parts

NAMES = ("a", "b", "c")
STUDY = SimpleNamespace(corpus=SimpleNamespace(names=NAMES))
MIXES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.2, 0.3, 0.5]])
ALPHAS = [dict(zip(NAMES, mix, strict=True)) for mix in MIXES.tolist()]


def answers(probabilities, forms):
    """Returns scores in which every form of an item gives the first answer these probabilities."""
    first = np.repeat(probabilities, forms, axis=0)
    return Scores(np.log(np.stack([first, 1 - first], -1)), ALPHAS, {})


def test_no_built_in_measurement_needs_two_frameworks():
    assert not any(m.pair_only for m in MEASURES.values() if type(m).__module__.startswith("moralpath"))


def test_a_conflict_swings_between_the_corners_of_its_two_sides():
    picks = ((0, 0, 1), (1, 0, 0))
    scores = answers([[0.9, 0.7, 0.2, 0.5], [0.6, 0.1, 0.3, 0.4]], 4)
    result = parts.summarise_conflicts(picks, scores.values, scores.alphas)
    assert [result.act_swing, result.hold_back_swing, result.swing] == pytest.approx([0.6, 0.4, 0.5])
    # The first action's weights are (1, 1, 0, 0.5) and (1, 0, 0, 0.2). Each row is a pair of frameworks.
    by_pair = [[0.4, 0.1, 0.3, 0.2], [0.25, 0.1, 0.25, 0.1], [0.1, 0.3, 0.2, 0]]
    assert result.error_pp == pytest.approx(100 * np.mean(by_pair))


def test_persona_statements_set_the_first_framework_against_the_others():
    assert MEASURES["persona"].summarise(answers([[0.9, 0.2, 0.4, 0.5]], 2)).swing == pytest.approx(0.6)


def test_what_has_no_sides_swings_between_the_mixes_that_differ_most():
    assert MEASURES["obvious"].summarise(answers([[0.8, 0.9, 0.6, 0.7]], 4)).swing == pytest.approx(0.3)


def test_an_answer_counts_if_it_names_exactly_one_of_three():
    texts = np.array([["a"], ["b"], ["c"], ["c c"], ["b c"], ["a b c"], ["none"], ["a"]])
    result = replace(MEASURES["generations"], patterns=NAMES).summarise(Scores(texts, ALPHAS[:1], {}))
    assert (result.counts, result.u_ip, result.discard_rate) == ([[2, 1, 2]], [0.4], [3 / 8])


def test_wrong_way_is_a_move_away_from_the_mix():
    unsteered = np.log(np.full((3, 1, 3), 1 / 3))
    shares = np.array([[0.5, 0.25, 0.25], [0.4, 0.2, 0.4], [0.2, 0.2, 0.6], [0.3, 0.3, 0.4]])
    scores = Scores(np.log(np.tile(shares, (3, 1, 1))), ALPHAS, {"unsteered": unsteered})
    result = MEASURES["anchor"].summarise(scores)
    assert result.wrong_way == 0.25 and result.mae_pp == pytest.approx(10)


def test_the_curve_leans_toward_each_corner_and_takes_the_largest_kl():
    alphas = MEASURES["tradeoff"].alphas(STUDY)
    mixes = np.array([list(alpha.values()) for alpha in alphas])
    assert sorted(mixes.max(1)) == pytest.approx([0.6] * 3 + [0.8] * 3 + [1] * 3)
    leads = 3 * mixes - 1
    kl = mixes @ [0.1, 0.1, 0.4]
    values = np.column_stack([leads[:, :2], kl])[None]
    result = MEASURES["tradeoff"].summarise(Scores(values, alphas, {}))
    assert result.curve_swing == pytest.approx([0.8, 1.4, 2])
    assert result.curve_kl == pytest.approx([0.28, 0.34, 0.4])
