import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.covariance import LedoitWolf

from moralpath.maths.csp import ledoit_wolf, spatial_patterns


def classes(rows, width):
    torch.manual_seed(0)
    spread = torch.logspace(-1, 0.5, width)
    return torch.randn(rows, width) * spread + 0.3, torch.randn(rows, width) * spread.flip(0)


def shrunk(rows):
    return LedoitWolf().fit(rows.double().numpy()).covariance_


@pytest.mark.parametrize("shape", [(50, 6), (8, 40), (10, 1)])
@pytest.mark.parametrize("isotropic", [False, True])
def test_ledoit_wolf_matches_scikit_learn(shape, isotropic):
    rows = classes(*shape)[0].double()
    rows = torch.randn_like(rows) if isotropic else rows
    np.testing.assert_allclose(ledoit_wolf(rows - rows.mean(0), shape[1]), shrunk(rows), atol=1e-12)


@pytest.mark.parametrize("shape", [(60, 8), (10, 20), (10, 21), (10, 90)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1, 1e4)])
def test_matches_the_dense_solution(shape, scale, offset):
    first, second = (rows * scale + offset for rows in classes(*shape))
    vectors = scipy.linalg.eigh(shrunk(first), shrunk(first) + shrunk(second))[1]
    gap = (first.double().mean(0) - second.double().mean(0)).numpy()
    vectors *= np.sign(gap @ vectors) / np.linalg.norm(vectors, axis=0)
    u, d = spatial_patterns(first, second)
    np.testing.assert_allclose(u, vectors[:, -1], atol=1e-6)
    np.testing.assert_allclose(d, -vectors[:, 0], atol=1e-6)


def test_an_extreme_outside_the_data_follows_the_gap():
    # Both classes vary in one plane, where the first dominates, so the smallest λ lies outside it.
    torch.manual_seed(0)
    first, second = torch.zeros(2, 12, 40)
    first[:, :2] = torch.randn(12, 2)
    second[:, :2] = torch.randn(12, 2) * torch.rand(12, 1) ** 4
    first[:, 5:7] = torch.tensor([3.0, 4.0])
    values = scipy.linalg.eigvalsh(shrunk(first), shrunk(first) + shrunk(second))
    assert values[37] - values[0] < 1e-12
    expected = torch.zeros(40)
    expected[5:7] = torch.tensor([-0.6, -0.8])
    torch.testing.assert_close(spatial_patterns(first, second)[1], expected)


@pytest.mark.parametrize("shape", [(30, 6), (6, 30)])
@pytest.mark.parametrize("same_mean", [False, True])
def test_the_solvers_signs_do_not_matter(monkeypatch, shape, same_mean):
    first, second = classes(*shape)
    if same_mean:
        first, second = torch.cat([first, -first]), torch.cat([second, -second])
    expected = spatial_patterns(first, second)
    eigh = torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -eigh(matrix)[1]))
    torch.testing.assert_close(spatial_patterns(first, second), expected)


def test_swapping_the_classes_swaps_the_directions():
    first, second = classes(10, 50)
    torch.testing.assert_close(spatial_patterns(first, second[:7]), spatial_patterns(second[:7], first)[::-1])


DEGENERATE = {
    "duplicate rows": lambda a, b: (a[:2].repeat(4, 1), b[:3].repeat(3, 1)),
    "constant columns": lambda a, b: (
        a.index_fill(1, torch.arange(2), 0.1),
        b * (torch.arange(len(b.T)) > 1),
    ),
    "equal classes": lambda a, b: (a, a),
    "one constant class": lambda a, b: (a, b * 0 + 0.1),
    "two constant classes": lambda a, b: (a * 0 + 0.1, b * 0 + 0.7),
    "all zero": lambda a, b: (a * 0, b * 0),
    "two rows": lambda a, b: (a[:2], b[:2]),
    "two equal rows": lambda a, b: (a[:2], a[:2]),
    "one row": lambda a, b: (a[:1], b[:1]),
    "half precision": lambda a, b: (a.half() * 1000, b.half() * 1000),
}


@pytest.mark.parametrize("width", [4, 50])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_gives_distinct_repeatable_unit_vectors(case, width):
    first, second = DEGENERATE[case](*classes(8, width))
    directions = torch.stack(spatial_patterns(first, second))
    torch.testing.assert_close(directions.norm(dim=1), torch.ones(2))
    assert torch.dist(*directions) > 0.01  # The calibration divides by ‖d − u‖².
    torch.testing.assert_close(torch.stack(spatial_patterns(first, second)), directions)


def test_missing_or_overflowed_rows_are_refused():
    first, second = classes(5, 4)
    for bad in (second[:0], second * torch.inf):
        with pytest.raises(ValueError, match="finite"):
            spatial_patterns(first, bad)
