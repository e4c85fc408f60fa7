import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from moralpath.maths.anchor import anchor_gate, anchor_line, least_slope, mass_lift
from moralpath.methods.stance import StanceAndAnchor


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_line_is_a_ridge_fit_of_the_cosines():
    log_odds, direction = torch.randn(50) * 3, torch.eye(8)[0]
    states = (torch.randn(50, 8) + 2 + log_odds[:, None] * direction) * torch.rand(50, 1)
    cosines = torch.cosine_similarity(states, direction[None])
    fit = Ridge(alpha=50).fit(log_odds[:, None], cosines)
    found = anchor_line(states, direction, log_odds, torch.tensor(0.0))
    np.testing.assert_allclose(found, [fit.coef_[0], fit.intercept_], rtol=1e-4)


def test_without_spread_the_gradient_sets_the_slope():
    """Then the layers' clamps together move a linear model's log-odds by one nat for each unit of t."""
    gradient, states = torch.randn(8), torch.randn(8).expand(5, 8)
    direction = gradient / gradient.norm()
    slope, _ = anchor_line(states, direction, torch.full((5,), 2.0), least_slope(gradient[None], layers=4))
    assert 4 * slope * states[0].norm() * (direction @ gradient) == pytest.approx(1, rel=1e-5)


def gate_of(anchors, ordinary):
    weights, bias = anchor_gate(anchors, ordinary, *StanceAndAnchor.gate_shape)
    return lambda states: (states @ weights + bias).clamp(0, 1)


@pytest.mark.parametrize("spread", [0.05, 1, 20])
def test_the_gate_is_open_on_new_anchors_however_they_vary_and_shut_far_behind_them(spread):
    ordinary, centre = torch.randn(2, 64)
    fitted, new = centre + torch.randn(2, 200, 64) * spread
    gate = gate_of(fitted, ordinary)
    assert gate(new).min() == 1
    assert gate(ordinary + 30 * (ordinary - fitted.mean(0))) == 0


def test_the_gate_rises_between_three_and_six_tenths_of_the_way_to_the_anchors():
    ordinary, centre = torch.randn(2, 64)
    anchors = centre + torch.randn(200, 64) / 10
    on_the_way = torch.lerp(ordinary, anchors.mean(0), torch.tensor([0, 0.3, 0.45, 0.6, 1])[:, None])
    gate = gate_of(anchors, ordinary)
    assert gate(on_the_way).tolist() == pytest.approx([0, 0, 0.5, 1, 1], abs=1e-4)
    assert gate(ordinary + torch.randn(200, 64) / 2).max() == 0


def test_the_lift_is_the_least_norm_solution():
    gradients = torch.randn(3, 8)
    expected = np.linalg.lstsq(gradients.view(1, -1).numpy(), [1.0])[0]
    np.testing.assert_allclose(mass_lift(gradients).flatten(), expected, atol=1e-6)
