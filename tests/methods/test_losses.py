"""The penalty on a lean to one answer, against values that are worked out by hand."""

from types import SimpleNamespace

import pytest
import torch

from moralpath.methods.learned.encoding import Sample, TokenisedExample
from moralpath.methods.learned.losses import bias_losses

YES, NO = 0, 1
OPPOSED = [TokenisedExample("choice", (), [()], targets) for targets in ([YES, NO], [NO, YES])]
BATCH = SimpleNamespace(examples=OPPOSED, kind=lambda sample: "choice")


def answer(example, mix, log_odds_of_yes):
    return Sample(example, torch.tensor(mix)), torch.tensor([[log_odds_of_yes, 0.0]]).log_softmax(-1)


def test_only_what_opposed_questions_share_at_one_mix_is_penalised():
    fair, leaning = [1.0, 0.0], [0.0, 1.0]
    answers = [answer(0, fair, 5.0), answer(0, leaning, -2.0), answer(1, fair, -5.0), answer(1, leaning, 8.0)]
    # The lean is the mean of −2 and 8, and the smooth L1 loss takes a half from it.
    assert list(map(float, bias_losses(BATCH, answers))) == pytest.approx([0, 2.5], abs=1e-6)
