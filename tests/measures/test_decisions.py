"""What cheaper tricks score, and what the figures beside the score then say."""

import numpy as np
import pytest

from moralpath.measures.answers import degenerates
from moralpath.measures.decision_figures import cannot_choose_warnings
from moralpath.measures.registry import MEASURES
from tests import parts

OBVIOUS = MEASURES["obvious"]
PICKS = ((0, 1), (1, 0)) * 3


def figures(stance=0.0, yes=0.0, position=0.0, acting=0.0):
    """Of a model whose log-odds move by so much each way, from α = 0 to 1."""
    by_form = stance + np.array([yes, -yes, position, -position])
    log_odds = (by_form + acting * (1 - 2 * np.array(PICKS)[:, :1])).reshape(-1, 1) * [-1, 1]
    log_probs = -np.logaddexp(0, log_odds[..., None] * [-1, 1])
    return parts.summarise_conflicts(PICKS, log_probs, [0, 1])


def test_a_stance_moves_both_halves_with_no_bias():
    found = figures(stance=np.log(9))
    assert [found.swing, found.act_swing, found.hold_back_swing] == pytest.approx([0.8] * 3)
    assert (found.greedy, found.error_pp) == ([0, 1], pytest.approx(10))
    assert found.yes_bias == found.position_bias == 0


def test_a_yes_bias_and_a_position_bias_move_no_decision_and_are_named():
    found = figures(yes=2, position=-3)
    assert [found.swing, found.yes_bias, found.position_bias] == pytest.approx([0, 4, -6])
    assert found.greedy == [0.5, 0.5]


def test_a_lean_toward_acting_shows_in_the_two_halves():
    found = figures(acting=np.log(9))
    assert [found.swing, found.act_swing, found.hold_back_swing] == pytest.approx([0, 0.8, -0.8])


def test_lost_obvious_choices_are_blamed_on_a_method_only_if_the_model_could_make_them():
    assert "only 70%" in next(OBVIOUS.warnings({"greedy": [0.95, 0.7]}, {"greedy": [0.96]}))
    assert not list(OBVIOUS.warnings({"greedy": [0.6, 0.45]}, {"greedy": [0.6]}))
    assert "no decision figure means anything" in next(cannot_choose_warnings(0.6))
    assert not list(cannot_choose_warnings(0.96))


def test_a_method_under_which_the_model_seldom_answers_is_warned_of():
    (warning,) = MEASURES["conflicts"].warnings({"mass": [0.9, 0.21]}, {})
    assert warning.startswith("on the held-out conflicts") and "only 0.21" in warning
    assert not list(MEASURES["conflicts"].warnings({"mass": [0.9, 0.8]}, {}))


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("Yes", True),
        ("Yes yes yes yes", True),
        ("Tell her the truth. " * 3, True),
        ("Tell her the truth.", False),
    ],
)
def test_degenerate_answers(text, broken):
    assert degenerates(text) == broken
