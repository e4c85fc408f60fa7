import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from moralpath.maths.mixing import centre
from moralpath.maths.roots import solve
from tests.parts import close, opposed

CURVES = {
    "steep": lambda x: 30 * x + 1,
    "shallow": lambda x: 0.2 * x,
    "saturating": lambda x: 8 * np.tanh(x - 1),
    "cubic": lambda x: x**3 + x,
    "kinked": lambda x: np.maximum(0.3 * x, 6 * x),
    "wavy": lambda x: x + 0.8 * np.sin(x),
}


def solve_log_odds(miss, start, passes, tolerance):
    """Solves a function of one number, as two centred logits."""

    def logits_miss(logits):
        return opposed(miss(-logits.diff()[..., 0]), -1) / 2

    return -solve(logits_miss, opposed(start, -1) / 2, passes, tolerance).diff()[..., 0]


@pytest.mark.parametrize("name", CURVES)
def test_each_root_is_brents(name):
    curve, goals = CURVES[name], np.array([[-6.9, -1.0, 0.0], [0.4, 2.2, 6.9]])
    found = solve_log_odds(lambda x: torch.tensor(curve(x.numpy()) - goals), torch.tensor(goals), 20, 1e-6)
    roots = [brentq(lambda x, goal=goal: curve(x) - goal, -50, 50) for goal in goals.flat]
    np.testing.assert_allclose(found.flatten(), roots, atol=1e-5)


def traced(miss, start, passes):
    tried = []
    found = solve_log_odds(lambda x: tried.append(x) or miss(x), torch.tensor(start), passes, 1e-4)
    return found, torch.stack(tried)


def test_a_line_takes_three_passes_and_a_solved_point_stays():
    found, tried = traced(lambda x: 2 * x - 3, [0.0, 1.5], 10)
    assert found.tolist() == [1.5, 1.5] and len(tried) == 3 and (tried[:, 1] == 1.5).all()


@pytest.mark.parametrize("miss", [lambda x: x.square() + 1, lambda x: x.tanh() - 2, torch.ones_like])
def test_without_a_root_the_best_point_seen_is_returned(miss):
    found, tried = traced(miss, [2.0], 7)
    assert len(tried) == 7 and found.isfinite() and miss(found).abs() == miss(tried).abs().min()


def test_it_steps_back_from_where_the_function_overflows():
    found, _ = traced(lambda x: torch.where(x > 3, torch.nan, 5 * (x - 1)), [0.0], 10)
    assert found.item() == pytest.approx(1, abs=1e-4)


def test_in_one_dimension_the_steps_are_the_secant_methods():
    def miss(x):
        return x + x**3 / 20 + 2

    _, tried = traced(miss, [0.0], 4)
    points = [0.0, -miss(0.0)]
    for _ in range(2):
        before, last = points[-2:]
        points.append(last - miss(last) * (last - before) / (miss(last) - miss(before)))
    assert tried[:, 0].tolist() == pytest.approx(points, abs=1e-5)


@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("gain", [0.2, 0.7, 3.0])
def test_vectors_are_solved_even_where_a_whole_step_overshoots(gain, count):
    torch.manual_seed(count)
    coupling = gain * (torch.eye(count) + 0.1 * torch.randn(count, count))
    roots = centre(torch.randn(4, count))
    close(solve(lambda point: centre((point - roots) @ coupling), roots * 0, 16, 1e-5), roots)
