import numpy as np
import pytest
import torch
from sklearn.covariance import LedoitWolf
from sklearn.cross_decomposition import PLSRegression

from moralpath.maths.csp import cpca, pls_da


def classes(rows, width):
    torch.manual_seed(0)
    spread = torch.logspace(-1, 0.5, width, dtype=torch.float64)
    return torch.randn(rows, width) * spread + 0.3, torch.randn(rows, width) * spread.flip(0)


def toward(vector, own, other):
    return vector * np.sign(vector @ (own.mean(0) - other.mean(0)).numpy())


@pytest.mark.parametrize("shape", [(60, 8), (10, 90)])
@pytest.mark.parametrize("contrast", [0.0, 1.0, 3.0])
def test_cpca_matches_the_dense_solution(shape, contrast):
    first, second = classes(*shape)
    u, d = cpca(first, second, contrast)
    for direction, own, other in ((u, first, second), (d, second, first)):
        target, background = (LedoitWolf().fit(rows.numpy()).covariance_ for rows in (own, other))
        top = np.linalg.eigh(target - contrast * background)[1][:, -1]
        np.testing.assert_allclose(direction, toward(top, own, other), atol=1e-6)


def test_pls_da_matches_scikit_learn():
    first, second = classes(20, 12)
    second = second[:15]
    model = PLSRegression(1, scale=False).fit(torch.cat([first, second]).numpy(), [1] * 20 + [0] * 15)
    u, d = pls_da(first, second)
    np.testing.assert_allclose(u, toward(model.x_weights_[:, 0], first, second), atol=1e-6)
    assert torch.equal(d, -u)


@pytest.mark.parametrize("method", [cpca, pls_da])
@pytest.mark.parametrize("width", [4, 50])
def test_degenerate_data_gives_distinct_unit_vectors(method, width):
    a, b = classes(8, width)
    for first, second in [(a, a), (a[:2], b[:2]), (a[:2].repeat(4, 1), b), (a, b * 0), (a * 0, b * 0)]:
        directions = torch.stack(method(first, second))
        torch.testing.assert_close(directions.norm(dim=1), torch.ones(2))
        assert torch.dist(*directions) > 0.01
