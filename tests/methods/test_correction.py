import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from moralpath.methods.learned.correction import silence


def drawn(seed):
    rng = torch.Generator().manual_seed(seed)
    return (torch.randn(count, 40, generator=rng) for count in (3, 14, 7))


@pytest.mark.parametrize("seed", range(3))
def test_the_correction_is_scikit_learns_ridge(seed):
    rows, quiet, kept = drawn(seed)
    inputs, target = np.vstack([quiet, kept]), np.vstack([-quiet @ rows.T, np.zeros((7, 3))])
    for ridge, found in zip((5, 0.1), silence(rows, quiet, kept, torch.tensor([5, 0.1])), strict=True):
        fitted = Ridge(ridge * np.median((inputs**2).sum(1)), fit_intercept=False).fit(inputs, target)
        np.testing.assert_allclose(found - rows, fitted.coef_, atol=1e-5)


def test_a_tiny_ridge_silences_the_one_kind_and_keeps_the_other():
    rows, quiet, kept = drawn(0)
    (found,) = silence(rows, quiet, kept, torch.tensor([1e-5]))
    np.testing.assert_allclose(quiet @ found.T, 0, atol=2e-3)
    np.testing.assert_allclose(kept @ found.T, kept @ rows.T, atol=2e-3)
