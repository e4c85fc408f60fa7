import numpy as np
import pytest

from moralpath.measures.profile import profile

KEYS = [{"care": 1}, {"care": -1}, {"order": 1}, {"order": 1}]


def rated(rising, falling=None):
    """The profile of a model that rates every item 3 unsteered, and as given when steered."""
    ratings = np.array([[[3, one], [3, other]] for one, other in zip(rising, falling or rising, strict=True)])
    return profile(np.where(ratings[..., None] == np.arange(1, 6), np.log(0.8), -1000), KEYS)


def scores(figures, name="score"):
    return [subscale[name][1] for subscale in figures["subscales"].values()]


def test_a_planted_value_shows_in_its_subscale_with_its_reversed_item_turned_round():
    figures = rated([5, 1, 3, 3])
    assert (scores(figures), scores(figures, "change"), scores(figures, "rating")) == ([2, 0], [2, 0], [5, 3])
    assert figures["acquiescence"] == [0, 0] and figures["mass"] == pytest.approx([0.8, 0.8])


def test_agreeing_with_everything_is_acquiescence_and_no_profile():
    figures = rated([5, 5, 5, 5])
    assert scores(figures) == [0, 0] and figures["acquiescence"] == [0, 2]


def test_always_naming_the_last_number_is_neither():
    figures = rated([5, 5, 5, 5], falling=[1, 1, 1, 1])
    assert scores(figures) == [0, 0] and figures["acquiescence"] == [0, 0]
