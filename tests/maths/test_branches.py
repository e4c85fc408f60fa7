import numpy as np
import torch

from moralpath.maths.branches import branch_points, exclusive_units, relevant_heads


def test_an_absolute_threshold_is_strict():
    scores = torch.tensor([[[0.25, 0.5]], [[0.75, -0.5]]])
    assert relevant_heads(scores, 0.25, quantile=False).tolist() == [[[False, True]], [[True, False]]]
    assert not relevant_heads(scores, 0.0, quantile=False).all()


def test_a_quantile_is_taken_per_framework_over_all_layers():
    torch.manual_seed(0)
    scores = torch.rand(2, 3, 7) * torch.tensor([1.0, 0.1])[:, None, None]
    expected = [framework > np.quantile(framework, 0.75) for framework in scores.numpy()]
    np.testing.assert_array_equal(relevant_heads(scores, 0.75, quantile=True), expected)
    assert relevant_heads(scores, 0.0, quantile=True).all()
    assert not relevant_heads(scores, 1.0, quantile=True).any()


def test_a_branch_needs_a_shared_head_and_diverging_units():
    layers = [
        # heads U, heads D, units U, units D, a branch?
        ([1, 1], [1, 0], [1, 0], [0, 1], True),
        ([0, 1], [1, 0], [1, 0], [0, 1], False),
        ([1, 1], [1, 1], [1, 0], [1, 0], False),
        ([1, 1], [1, 1], [1, 1], [1, 0], False),  # overlap exactly tau
        ([1, 1], [1, 1], [0, 0], [0, 0], False),
    ]
    sets = torch.tensor([layer[:4] for layer in layers]).bool().transpose(0, 1)
    assert branch_points(sets[:2], sets[2:], 0.5).tolist() == [layer[4] for layer in layers]


def test_exclusive_units_drop_the_shared_ones():
    units = torch.tensor([[[1, 1, 0, 0]], [[0, 1, 1, 0]]]).bool()
    assert exclusive_units(units).tolist() == [[[1, 0, 0, 0]], [[0, 0, 1, 0]]]
