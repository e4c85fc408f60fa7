import numpy as np
import pytest
import torch

from moralpath.maths.branches import aligned_units, jaccard


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("gamma", [0.0, 0.7, 1.5])
def test_each_layer_has_its_own_threshold(gamma, dtype):
    torch.manual_seed(0)
    scores = (torch.randn(2, 6, 20) + 5 * torch.randn(2, 6, 1)).to(dtype)
    expected = [row > row.mean() + gamma * row.std() for row in scores.double().flatten(0, 1).numpy()]
    np.testing.assert_array_equal(aligned_units(scores, gamma).flatten(0, 1), expected)


def test_equal_scores_align_no_unit():
    assert not aligned_units(torch.full((3, 77), 0.1), 0.0).any()


def test_jaccard_of_partial_disjoint_and_empty_sets():
    a = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]).bool()
    b = torch.tensor([[0, 1, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]).bool()
    assert jaccard(a, b).tolist() == [0.5, 0.0, 0.0, 1.0]
