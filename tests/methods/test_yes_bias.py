"""A shift loses what moves a question and its opposite alike, over questions of many kinds."""

import torch
from sklearn.linear_model import Ridge

from moralpath.config import Config
from moralpath.data.corpus import Corpus
from moralpath.locate.gradients import without_yes_bias
from tests import parts


def test_the_shift_is_the_residual_of_a_ridge_regression_on_each_pairs_mean_gradient():
    torch.manual_seed(0)
    shifts, gradients = torch.randn(2, 3, 8), torch.randn(10, 3, 8)
    means = (gradients[::2] + gradients[1::2]).flatten(1) / 2
    ridge = Ridge(0.1 * float(means.square().sum(1).mean()), fit_intercept=False).fit(
        means.T, shifts.flatten(1).T
    )
    expected = shifts.flatten(1) - torch.tensor(ridge.predict(means.T).T).float()
    parts.close(without_yes_bias(shifts, gradients, 0.1).flatten(1), expected)


def test_whole_kinds_of_question_are_held_out():
    corpus = Corpus(Config())

    def kinds(split, unseen):
        return {pair.kind for pair in corpus.opposed_questions(split, unseen)} - {"action"}

    assert kinds("fit", False) == kinds("test", False) and len(kinds("fit", False)) == 6
    assert len(kinds("fit", False) | kinds("tune", True) | kinds("test", True)) == 6 + 3 + 4
