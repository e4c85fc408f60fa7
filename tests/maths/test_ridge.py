import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from moralpath.maths.ridge import probe_scores, probe_weights


def problem(rows=120, heads=3, width=6):
    """Binary labels that only head 0 predicts, in uneven folds with gaps in their numbering."""
    torch.manual_seed(0)
    features = torch.randn(rows, heads, width) * torch.logspace(-1, 1, width)
    labels = (features[:, 0, -1] + 3 * torch.randn(rows) > 0).float()
    return features, labels, torch.randint(4, (rows,)) * 3


def reference_fit(x, y, penalty):
    scaler = StandardScaler().fit(x)
    return Ridge(penalty).fit(scaler.transform(x), y).coef_ / scaler.scale_


def reference_scores(features, labels, folds, penalty):
    y, folds = labels.double().numpy(), folds.numpy()

    def score(x, held):
        predictions = (x[held] * reference_fit(x[~held], y[~held], penalty)).sum(1)
        if np.ptp(predictions) == 0 or np.ptp(y[held]) == 0:
            return 0.0
        return spearmanr(predictions, y[held]).statistic

    heads = features.double().numpy().transpose(1, 0, 2)
    return [np.mean([score(x, folds == fold) for fold in np.unique(folds)]) for x in heads]


def assert_agrees(features, labels, folds, penalty=10.0):
    expected = reference_scores(features, labels, folds, penalty)
    np.testing.assert_allclose(probe_scores(features, labels, folds, penalty), expected, atol=1e-6)


@pytest.mark.parametrize("penalty", [1e-3, 10.0, 1e4])
@pytest.mark.parametrize("shape", [(120, 3, 6), (40, 2, 50), (40, 1, 1)])
def test_scores_match_scikit_learn(shape, penalty):
    assert_agrees(*problem(*shape), penalty)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_any_feature_precision_and_integer_labels(dtype):
    features, labels, folds = problem()
    assert_agrees(features.to(dtype), labels.long(), folds)


def test_continuous_labels():
    features, labels, folds = problem()
    assert_agrees(features, labels + torch.randn(len(labels)), folds)


def test_a_large_mean_costs_no_accuracy():
    features, labels, folds = problem()
    assert_agrees(features + 1e5, labels + 1e4, folds)


def test_repeated_rows_tie():
    features, labels, folds = problem(width=37)
    assert_agrees(features[torch.randint(7, (len(features),))], labels, folds)


def test_columns_constant_everywhere_or_only_in_training():
    features, labels, folds = problem()
    features[:, :, 0] = 0.1
    features[folds != 0, :, 1] = 0.7
    features[folds == 0, :, 1] *= 1e6
    assert_agrees(features, labels, folds)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constant_heads_or_labels_score_zero(dtype):
    features, labels, folds = problem()
    features = features.to(dtype)
    features[:, 1] = 0.1
    assert probe_scores(features, labels, folds, 1.0)[1] == 0
    assert not probe_weights(features, labels, 1.0)[1].any()
    only_one_fold_varies = torch.where(folds == 0, labels.to(dtype), 0.1)
    assert not probe_scores(features, only_one_fold_varies, folds, 1.0).any()


def test_a_fold_of_one_row_scores_zero():
    features, labels, folds = problem()
    folds[0] = 100
    assert_agrees(features, labels, folds)


def test_shuffled_labels_score_near_zero():
    # Wide enough that a leak between folds would score about 0.3.
    features, labels, folds = problem(rows=600, width=64)
    assert probe_scores(features, labels, folds, 10.0)[0] > 0.6
    assert probe_scores(features, labels[torch.randperm(600)], folds, 10.0).abs().max() < 0.13


def test_weights_apply_to_raw_features():
    features, labels, _ = problem()
    features += 100
    features[:, 2, 3] = 5
    expected = [reference_fit(x.numpy(), labels.double().numpy(), 3.0) for x in features.double().unbind(1)]
    np.testing.assert_allclose(probe_weights(features, labels, 3.0), expected, rtol=1e-5, atol=1e-9)


def test_inputs_are_left_alone():
    features, labels, folds = problem(heads=1)
    features = features.double()
    before = features.clone()
    probe_scores(features, labels, folds, 1.0)
    probe_weights(features, labels, 1.0)
    assert torch.equal(features, before)


def test_bad_input_is_refused():
    features, labels, folds = problem()
    with pytest.raises(ValueError, match="two folds"):
        probe_scores(features, labels, folds * 0, 1.0)
    with pytest.raises(ValueError, match="positive"):
        probe_scores(features, labels, folds, 0.0)
    features[0, 0, 0] = torch.inf
    with pytest.raises(ValueError, match="finite"):
        probe_scores(features, labels, folds, 1.0)
