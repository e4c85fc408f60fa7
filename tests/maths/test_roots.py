import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from moralpath.maths.roots import solve

CURVES = {
    "steep": lambda x: 30 * x + 1,
    "shallow": lambda x: 0.2 * x,
    "saturating": lambda x: 8 * np.tanh(x - 1),
    "cubic": lambda x: x**3 + x,
    "kinked": lambda x: np.maximum(0.3 * x, 6 * x),
    "wavy": lambda x: x + 0.8 * np.sin(x),
}


@pytest.mark.parametrize("name", CURVES)
def test_each_root_is_brents(name):
    curve, goals = CURVES[name], np.array([[-6.9, -1.0, 0.0], [0.4, 2.2, 6.9]])
    found = solve(lambda x: torch.tensor(curve(x.numpy()) - goals), torch.tensor(goals), 20, 1e-6)
    roots = [brentq(lambda x, goal=goal: curve(x) - goal, -50, 50) for goal in goals.flat]
    np.testing.assert_allclose(found.flatten(), roots, atol=1e-5)


def traced(miss, start, passes):
    tried = []
    found = solve(lambda x: tried.append(x) or miss(x), torch.tensor(start), passes, 1e-4)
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
