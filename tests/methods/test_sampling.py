"""The mixes that `learned` trains at."""

from random import Random

import pytest
import torch

from moralpath.methods.learned.sampling import draw_mixes, opposed_pair


def test_a_conflict_is_trained_at_frameworks_that_it_divides():
    rng = Random(0)
    pairs = {tuple(opposed_pair(rng, (None, 1.0, 0.2, 0.5, 0.9))) for _ in range(100)}
    assert pairs == {(1, 2), (4, 2)}


def test_a_case_that_divides_none_is_trained_at_all():
    rng = Random(0)
    assert {index for _ in range(50) for index in opposed_pair(rng, (1.0, None, 1.0))} == {0, 1, 2}


def test_mixes_lie_at_the_pairs_corners_on_its_edge_and_inside():
    rng = Random(0)
    mixes = torch.stack([torch.stack(draw_mixes(rng, (3, 1), 4, 0.6)) for _ in range(1000)])
    torch.testing.assert_close(mixes.sum(-1), torch.ones(1000, 2))
    torch.testing.assert_close(mixes[:, 0], mixes[:, 1, [0, 3, 2, 1]])
    weighted = (mixes[:, 0] > 0).sum(-1)
    shares = [float((weighted == count).float().mean()) for count in (1, 2, 4)]
    assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.05)
    assert (mixes[weighted == 1, 0, 3] == 1).all() and not mixes[weighted == 2][..., [0, 2]].any()
