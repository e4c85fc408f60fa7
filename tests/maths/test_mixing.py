import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge

from moralpath.maths import mixing
from moralpath.maths.roots import solve_vectors
from tests.parts import close


@pytest.fixture(params=[3, 6])
def count(request):
    torch.manual_seed(request.param)
    return request.param


def test_the_softmax_of_a_mixs_logits_is_the_mix(count):
    mixes = (torch.rand(5, count) + 0.1).softmax(-1)
    close(mixing.mix_logits(mixes, 0.001).softmax(-1), mixes)


def test_the_clamp_sets_the_cosines_and_leaves_the_rest(count):
    states, basis = torch.randn(7, 16), torch.linalg.qr(torch.randn(16, 16)).Q
    directions, cosines = basis[: count - 1], torch.randn(7, count - 1) / 6
    moved = mixing.clamp_cosines(states, directions, cosines)
    close(torch.cosine_similarity(moved[:, None], directions, -1), cosines)
    close(moved @ basis[count - 1 :].T, states @ basis[count - 1 :].T)
    assert mixing.clamp_cosines(states, directions, 50 * cosines).isfinite().all()


def test_the_plane_is_a_ridge_regression_toward_the_gradients(count):
    states, logits = torch.randn(40, 16), mixing.centre(3 * torch.randn(40, count))
    gradients = mixing.centre(torch.randn(40, 16, count) + 5 * torch.randn(16, count)).mT
    directions, slope, offset = mixing.logit_plane(states, gradients, logits)
    close(gradients.mean(0) @ directions.T @ directions, gradients.mean(0))
    implied = np.linalg.pinv((directions @ gradients.mean(0).T).numpy(), 1e-4) / float(
        states.norm(dim=1).mean()
    )
    cosines = torch.cosine_similarity(states[:, None], directions, -1).numpy()
    ridge = Ridge(alpha=40).fit(logits.numpy(), cosines - logits.numpy() @ implied)
    np.testing.assert_allclose(slope, ridge.coef_.T + implied, atol=1e-5)
    np.testing.assert_allclose(offset, ridge.intercept_, atol=1e-5)


def test_the_affine_fit_predicts_as_least_squares_does(count):
    inputs, outputs, fresh = (mixing.centre(torch.randn(20, count)) for _ in range(3))
    matrix, bias = mixing.affine_fit(inputs, outputs)
    expected = LinearRegression().fit(inputs[:, 1:].numpy(), outputs.numpy()).predict(fresh[:, 1:].numpy())
    np.testing.assert_allclose(fresh @ matrix + bias, expected, atol=1e-4)


def test_a_ring_of_noisy_differences_gives_the_least_squares_points(count):
    differences = torch.randn(count, 4)
    steps = np.eye(count) - np.roll(np.eye(count), 1, axis=1)
    np.testing.assert_allclose(
        mixing.from_ring(differences), np.linalg.pinv(steps) @ differences.numpy(), atol=1e-5
    )


@pytest.mark.parametrize("gain", [0.7, 3.0])
def test_vectors_are_solved_even_where_a_whole_step_overshoots(gain, count):
    coupling, roots = gain * (torch.eye(count) + 0.05 * torch.randn(count, count)), torch.randn(4, count)
    close(solve_vectors(lambda point: (point - roots) @ coupling, roots * 0, 40, 1e-5), roots)
