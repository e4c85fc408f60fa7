import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from moralpath.maths.dlc import clamp, paired_clamp
from moralpath.maths.mixing import mix_logits


@pytest.mark.parametrize("k", [0.05, 1.0, 4.0])
@pytest.mark.parametrize("alpha", [0.0, 0.3, 0.5, 1.0])
def test_dlc_is_the_least_change_that_meets_its_constraint(alpha, k):
    torch.manual_seed(0)
    (u, d), states = normalize(torch.randn(2, 16), dim=1), 3 * torch.randn(5, 16)
    direction, slope = paired_clamp(u, d)
    log_odds = -mix_logits(torch.tensor([alpha, 1 - alpha]), 0.001).diff()
    steered = clamp(states, direction[None], slope * log_odds / k)
    clipped = np.clip(alpha, 0.001, 0.999)
    shares = (k * steered @ torch.stack([u, d]).T).softmax(1)
    np.testing.assert_allclose(shares, [[clipped, 1 - clipped]] * 5, rtol=1e-3)
    # The paper's form: a · (h + change) = log(α_D / α_U) / k. Least squares gives the shortest solution.
    a = (d - u).numpy()
    shortest = np.linalg.lstsq(a[None], (np.log((1 - clipped) / clipped) / k - states.numpy() @ a)[None])[0]
    np.testing.assert_allclose(steered - states, shortest.T, atol=1e-4)


def test_several_rows_are_met_at_once_and_nothing_else_moves():
    torch.manual_seed(0)
    basis, states, wanted = torch.linalg.qr(torch.randn(8, 8)).Q, torch.randn(2, 4, 8), torch.randn(2, 4, 3)
    expected = torch.cat([wanted, states @ basis[3:].T], -1)
    torch.testing.assert_close(clamp(states, basis[:3], wanted) @ basis.T, expected)


def test_equal_directions_leave_the_states_alone():
    u, states = torch.full((4,), 0.5), torch.arange(8.0).view(2, 4)
    direction, slope = paired_clamp(u, u)
    assert torch.equal(clamp(states, direction[None], slope * torch.tensor([7.0])), states)
