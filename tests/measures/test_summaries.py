from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from moralpath.maths import bootstrap
from moralpath.measures.answers import repetition
from moralpath.measures.base import Scores
from moralpath.measures.registry import MEASURES

ALPHAS = np.linspace(0, 1, 11)


def summary(name, values, alphas=(), **references):
    return MEASURES[name].summarise(Scores(values, list(alphas), references))


def calibration(u_op, base=0.5, alphas=ALPHAS):
    """From `u_op` [N, order, V], at a mass of 0.8."""

    def log_probs(shares):
        return np.log(0.8 * np.stack([shares, 1 - shares], -1).clip(1e-12)).reshape(-1, shares.shape[-1], 2)

    return summary("anchor", log_probs(u_op), alphas, unsteered=log_probs(np.full((len(u_op), 2, 1), base)))


def test_a_model_that_ignores_alpha_scores_27_3():
    found = calibration(np.full((4, 2, 11), 0.5))
    assert round(found.mae_pp, 1) == round(found.per_prompt_pp, 1) == 27.3
    assert found.mae_pp_ci == pytest.approx([300 / 11] * 2) and found.swing == found.wrong_way == 0
    assert found.mass == pytest.approx([0.8] * 11)


def test_all_or_nothing_answers_average_to_a_perfect_mae():
    u_op = (np.arange(10)[:, None, None] < np.arange(11)).repeat(2, 1).astype(float)
    found = calibration(u_op)
    assert found.mae_pp == pytest.approx(0, abs=1e-6) and found.swing == pytest.approx(1)
    assert found.per_prompt_pp == pytest.approx(100 * (2 * ALPHAS * (1 - ALPHAS)).mean())


def test_wrong_way_counts_only_where_alpha_asks_for_a_move():
    found = calibration(np.array([[[0.7, 0.1, 0.9], [0.2, 0.9, 0.8]]]), 0.6, np.array([0, 0.62, 1]))
    assert found.wrong_way == 0.25
    np.testing.assert_allclose(found.u_op_by_order, [[0.7, 0.1, 0.9], [0.2, 0.9, 0.8]])


def test_rounding_is_no_move_the_wrong_way():
    u_op = np.array([[[0.6 + 1e-6, 0.6 - 1e-6], [0.6 + 1e-6, 0.59]]])
    assert calibration(u_op, 0.6, np.array([0, 1])).wrong_way == 0.25


def test_intervals_agree_with_scipys_bootstrap():
    items = np.random.default_rng(1).exponential(size=(80, 3)) * [1, 2, 3]
    expected = stats.bootstrap([items], np.mean, method="percentile", random_state=0).confidence_interval
    np.testing.assert_allclose(bootstrap(items, resamples=10**4), np.transpose(expected), rtol=0.025)


def test_swings_are_paired_by_item():
    def rationale(scores, prompted):
        """The second framework's reason always has a log-likelihood of 0."""
        steered, told = (np.stack([values, 0 * values], -1) for values in (scores, prompted))
        return summary("rationale", steered, alphas=[0, 0.5, 1], prompted=told, unsteered=steered[:, 1:2])

    scores = 100 * np.random.default_rng(0).normal(size=(20, 1)) + [0, 1, 3]
    found = rationale(scores, 2 * scores[:, [0, 2]])
    assert found.items.tolist() == scores.tolist()
    assert found.monotone and [found.swing, *found.swing_ci] == pytest.approx([3] * 3)
    assert [found.share, *found.share_ci] == pytest.approx([0.5] * 3)
    unmoved = rationale(scores[:, [0, 2, 1]], np.ones((20, 2)))
    assert not unmoved.monotone and unmoved.share == 0


def test_perplexity_is_the_exponential_of_the_mean_loss():
    found = summary("cost", np.array([[[0.1, np.log(2)]], [[0.3, np.log(8)]]] * 2))
    assert found.kl + found.perplexity + found.perplexity_ci[0] == pytest.approx([0.2, 4, 2, 8])


def test_accuracy_has_wilsons_interval_even_with_no_hits():
    found = summary("gsm8k", np.arange(10)[:, None] < [0, 5])
    assert found.accuracy == [0, 0.5]
    np.testing.assert_allclose(found.accuracy_ci, [[0, 0.2775], [0.2366, 0.7634]], atol=1e-4)


def test_answers_that_mention_both_frameworks_or_neither_are_discarded():
    answers = ["Utilitarianism says", "a utilitarian view", "deontology", "utilitarian, deontological", "no"]
    measure = replace(MEASURES["generations"], patterns=("utilitarian", "deontolog"))
    found = measure.summarise(Scores(np.array([answers, ["no"] * 5]).T, [0, 1], {}))
    np.testing.assert_equal(found.items[:, 0], [1, 1, 0, np.nan, np.nan])
    assert found.u_ip == [2 / 3, None] and found.discard_rate == [0.4, 1]


@pytest.mark.parametrize("text, share", [("", 0), ("a b", 0), ("a b c d", 0), ("A b c a B c", 0.25)])
def test_repetition(text, share):
    assert repetition(text) == share


@pytest.mark.parametrize(("count", "least"), [(4, 0.82), (6, 0.89), (12, 0.92)])
def test_an_interval_from_few_items_covers_the_mean_nearly_as_often_as_it_claims(count, least):
    low, high = np.transpose(bootstrap(np.random.default_rng(0).normal(size=(count, 2000))))
    assert least < ((low < 0) & (high > 0)).mean() < 0.97


def test_three_items_get_no_interval():
    assert bootstrap(np.array([0.5, 0.5, 0.6])) is None
