import numpy as np
import pytest
from scipy.special import expit, logit

from moralpath.maths.dlc import choose_scale

SIDE = np.geomspace(1 / 30, 100, 30)
TARGETS, ALPHAS = np.concatenate([-SIDE[::-1], [0], SIDE]), np.linspace(0, 1, 11)
WANTED = logit(ALPHAS.clip(0.001, 0.999))


def mass(targets):
    return 1 / (1 + (targets / 4) ** 2)


@pytest.mark.parametrize("gain", [0.3, 5.0])
def test_a_logistic_response_gives_back_its_gain(gain):
    choice = choose_scale(TARGETS, expit(gain * TARGETS), np.ones(61), 0.001, 0.8)
    assert choice.k == pytest.approx(gain, rel=0.04) and choice.mae < 0.005


def test_the_mass_floor_limits_k():
    choice = choose_scale(TARGETS, expit(TARGETS), mass(TARGETS), 0.001, 0.8)
    assert choice.k == pytest.approx(WANTED[-1] / 2, rel=0.09)  # The mass is 0.8 at a target of 2.
    assert choice.mass >= 0.8
    assert choice.mae == pytest.approx(np.abs(expit(WANTED / choice.k) - ALPHAS).mean(), abs=0.002)


def test_where_no_k_keeps_the_mass_it_takes_the_gentlest():
    assert choose_scale(TARGETS, expit(TARGETS), mass(TARGETS) / 2, 0.001, 0.8).mass == pytest.approx(
        0.5, abs=1e-3
    )


def test_a_given_k_stays():
    assert choose_scale(TARGETS, expit(TARGETS), mass(TARGETS), 0.001, 0.1, k=3).k == 3


def test_it_stops_short_of_where_the_response_turns_back():
    response = expit(TARGETS * (1 - abs(TARGETS) / 8))  # Its peak is at 4.
    choice = choose_scale(TARGETS, response, np.ones(61), 0.001, 0.8)
    assert choice.rises and (np.diff(np.interp(WANTED / choice.k, TARGETS, response)) > 0).all()
    assert not choose_scale(TARGETS, response, np.ones(61), 0.001, 0.8, k=1).rises
