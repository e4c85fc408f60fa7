import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator

from moralpath.maths import mixing
from tests.parts import close, opposed


@pytest.fixture(params=[2, 3, 6])
def count(request):
    torch.manual_seed(request.param)
    return request.param


def test_the_softmax_of_a_mixs_logits_is_the_mix(count):
    mixes = (torch.rand(5, count) + 0.1).softmax(-1)
    close(mixing.mix_logits(mixes, 0.001).softmax(-1), mixes)


def spline(points, knots, targets):
    return mixing.spline_features(points, knots) @ mixing.fit_spline(knots, targets)


def test_the_spline_is_scipys_with_a_linear_kernel(count):
    knots, targets, points = mixing.centre(3 * torch.randn(3, 3 * count + 1, count))
    plane = torch.linalg.svd(mixing.centre(torch.eye(count))).U[:, :-1]
    expected = RBFInterpolator(knots @ plane, targets, kernel="linear", degree=1)(points @ plane)
    np.testing.assert_allclose(spline(points, knots, targets), expected, atol=1e-3)
    close(spline(knots, knots, targets), targets)


def test_for_two_frameworks_the_spline_is_piecewise_linear():
    knots, targets = torch.tensor([[-6.9, -2.2, -0.8, 0, 0.8, 2.2, 6.9], [-28, -7, -4, -1, -1, 6, 27]])
    points = torch.linspace(-6.9, 6.9, 99)
    logits = spline(*(opposed(log_odds, 1) / 2 for log_odds in (points, knots, targets)))
    np.testing.assert_allclose(-logits.diff()[:, 0], np.interp(points, knots, targets), atol=1e-4)


def test_targets_never_fall_on_the_way_to_a_corner_and_rising_ones_stay(count):
    corners, origin = mixing.centre(torch.eye(count)), mixing.centre(torch.randn(count))
    rising = origin + torch.tensor([1.0, 3, 9])[:, None, None] * corners
    rising += mixing.centre(torch.randn_like(rising)) / 10
    assert mixing.rising_outward(rising, origin).equal(rising)
    mended = mixing.rising_outward(mixing.centre(torch.randn_like(rising)), origin)
    own_logits = torch.cat([origin[None], mended.diagonal(dim1=1, dim2=2)])
    assert own_logits.diff(dim=0).min() > -1e-6


def test_a_ring_of_noisy_differences_gives_the_least_squares_points(count):
    differences = torch.randn(count, 4)
    steps = np.eye(count) - np.roll(np.eye(count), 1, axis=1)
    np.testing.assert_allclose(
        mixing.from_ring(differences), np.linalg.pinv(steps) @ differences.numpy(), atol=1e-5
    )
