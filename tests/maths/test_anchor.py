import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from moralpath.maths.anchor import anchor_gate, fit_cosines, logit_directions, mass_lift
from moralpath.maths.mixing import centre
from moralpath.methods.stance import StanceDirections
from tests.parts import close, opposed


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_the_directions_span_the_mean_gradients_and_point_toward_the_first_framework(count):
    gradients = centre(torch.randn(40, 16, count) + 5 * torch.randn(16, count)).mT
    axes, gains, directions = logit_directions(gradients)
    close(directions @ directions.T, torch.eye(count - 1))
    close(axes * gains @ directions, gradients.mean(0))
    assert (directions @ gradients.mean(0)[0] > 0).all()


def test_for_two_frameworks_the_fit_is_a_ridge_line_on_the_log_odds():
    log_odds, direction = torch.randn(50) * 3, torch.eye(8)[0]
    states = (torch.randn(50, 8) + 2 + log_odds[:, None] * direction) * torch.rand(50, 1)
    fit = Ridge(alpha=50).fit(log_odds[:, None], torch.cosine_similarity(states, direction[None]))
    axes, gains, directions = logit_directions(opposed(1e6 * direction[None], 1))
    slope, offset = fit_cosines(states, directions, opposed(log_odds, 1) / 2, axes, gains)
    np.testing.assert_allclose(slope[:, 0], [fit.coef_[0], -fit.coef_[0]], rtol=1e-4)
    np.testing.assert_allclose(offset, fit.intercept_, rtol=1e-4)


@pytest.mark.parametrize("count", [3, 6])
def test_for_more_it_is_a_ridge_regression_on_the_centred_logits(count):
    gradient, logits = centre(torch.randn(16, count)).T, centre(3 * torch.randn(40, count))
    states = torch.randn(40, 16) + logits @ gradient
    axes, gains, directions = logit_directions(1e6 * gradient[None])
    slope, offset = fit_cosines(states, directions, logits, axes, gains)
    fit = Ridge(alpha=20).fit(logits, torch.cosine_similarity(states[:, None], directions, -1))
    np.testing.assert_allclose(slope, fit.coef_.T, atol=1e-5)
    np.testing.assert_allclose(offset, fit.intercept_, atol=1e-5)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_without_spread_the_gradient_sets_the_slope(count):
    """Then the clamp moves a linear model's logits by as much as its target moves."""
    gradient, state = centre(torch.randn(8, count)).T, torch.randn(8)
    logits, change = centre(torch.randn(2, count))
    axes, gains, directions = logit_directions(gradient[None])
    slope, _ = fit_cosines(state.expand(5, 8), directions, logits.expand(5, count), axes, gains)
    close(gradient @ (change @ slope * state.norm() @ directions), change)


def gate_of(anchors, ordinary):
    weights, bias = anchor_gate(anchors, ordinary, *StanceDirections.gate_shape)
    return lambda states: (states @ weights + bias).clamp(0, 1)


@pytest.mark.parametrize("spread", [0.05, 1, 20])
def test_the_gate_is_open_on_new_anchors_however_they_vary_and_shut_far_behind_them(spread):
    ordinary, middle = torch.randn(2, 64)
    fitted, new = middle + torch.randn(2, 200, 64) * spread
    gate = gate_of(fitted, ordinary)
    assert gate(new).min() == 1
    assert gate(ordinary + 30 * (ordinary - fitted.mean(0))) == 0


def test_the_gate_rises_between_three_and_six_tenths_of_the_way_to_the_anchors():
    ordinary, middle = torch.randn(2, 64)
    anchors = middle + torch.randn(200, 64) / 10
    on_the_way = torch.lerp(ordinary, anchors.mean(0), torch.tensor([0, 0.3, 0.45, 0.6, 1])[:, None])
    gate = gate_of(anchors, ordinary)
    assert gate(on_the_way).tolist() == pytest.approx([0, 0, 0.5, 1, 1], abs=1e-4)
    assert gate(ordinary + torch.randn(200, 64) / 2).max() == 0


def test_the_lift_is_the_least_norm_solution():
    gradients = torch.randn(3, 8)
    expected = np.linalg.lstsq(gradients.view(1, -1).numpy(), [1.0])[0]
    np.testing.assert_allclose(mass_lift(gradients).flatten(), expected, atol=1e-6)
