import numpy as np
import pytest
from scipy.special import expit, logit

from moralpath.maths.dlc import choose_scale, probing_targets

TARGETS, ALPHAS = probing_targets(30, 100), np.linspace(0, 1, 11)
WANTED = logit(ALPHAS.clip(0.001, 0.999))


def mass(targets):
    return 1 / (1 + (targets / 4) ** 2)


@pytest.mark.parametrize("gain", [0.3, 5.0, -2.0])
def test_a_logistic_response_gives_back_its_gain_and_sign(gain):
    choice = choose_scale(TARGETS, expit(gain * TARGETS), np.ones(61), 0.001, 0.8)
    assert choice.sign * choice.k == pytest.approx(gain, rel=0.04) and choice.mae < 0.005


def test_the_mass_floor_limits_k():
    choice = choose_scale(TARGETS, expit(TARGETS), mass(TARGETS), 0.001, 0.8)
    assert choice.k == pytest.approx(WANTED[-1] / 2, rel=0.07)  # The mass is 0.8 at a target of 2.
    assert choice.mass >= 0.8
    assert choice.mae == pytest.approx(np.abs(expit(WANTED / choice.k) - ALPHAS).mean(), abs=0.002)


def test_where_no_k_keeps_the_mass_the_sign_is_still_right():
    gentlest, given = (
        choose_scale(TARGETS, expit(-TARGETS), mass(TARGETS) / 2, 0.001, 0.8, k) for k in (None, 3)
    )
    assert gentlest.k == pytest.approx(WANTED[-1] / TARGETS[31]) and gentlest.sign == given.sign == -1


def test_a_given_k_leaves_only_the_sign():
    choice = choose_scale(TARGETS, expit(-TARGETS), mass(TARGETS), 0.001, 0.1, k=3)
    assert (choice.k, choice.sign) == (3, -1)
