"""DLC's signs come from each layer's effect, whatever signs the eigenvectors came with."""

from dataclasses import replace

import pytest
import torch

from moralpath import engine
from moralpath.methods.paper.directions import untuned_clamp
from moralpath.methods.paper.tuner import Tuner
from tests import parts, reference
from tests.parts import ANCHOR, INDICATORS, PROMPTS

LAYERS = torch.tensor([0, 1, 2])
PAIRS = torch.nn.functional.normalize(
    torch.randn(3, 2, 32, generator=torch.Generator().manual_seed(0)), dim=-1
)


@pytest.fixture
def tuner():
    anchored = engine.AnchoredPrompts(parts.packed(parts.model()), PROMPTS, ANCHOR, INDICATORS)
    return Tuner(anchored, "residual", False, [0.01], mass_floor=0)


def plain_log_odds(clamp, alpha):
    rows = [
        reference.steered_log_probs(parts.model(), ids + ANCHOR, clamp, alpha, len(ids) - 1)
        for ids in PROMPTS
    ]
    return float(-torch.stack([row[-1, list(INDICATORS)] for row in rows]).diff().mean())


def test_each_effect_is_the_slope_of_plain_passes_with_all_clamps_on(tuner):
    clamp = untuned_clamp(LAYERS.tolist(), PAIRS)
    alphas = torch.tensor([0.01, -0.01]).sigmoid().tolist()
    singles = [replace(clamp, slope=row) for row in torch.eye(3)]
    slopes = [
        (plain_log_odds(single, alphas[0]) - plain_log_odds(single, alphas[1])) / 0.02 for single in singles
    ]
    assert tuner.effects(clamp).tolist() == pytest.approx(slopes, abs=2e-3)


@pytest.mark.parametrize("k", [None, 4.0])
def test_negating_an_eigenvector_changes_nothing_and_every_layer_pushes_the_right_way(k, tuner):
    signs = torch.tensor([[1, 1], [-1, -1], [-1, 1]])[..., None]
    clamps = [tuner.with_calm_axes(LAYERS, pairs) for pairs in (PAIRS, PAIRS * signs)]
    tuned, negated = (tuner.tuned(clamp, k, steps=0)[0] for clamp in clamps)
    assert plain_log_odds(negated, 0.8) == pytest.approx(plain_log_odds(tuned, 0.8), abs=1e-3)
    assert (tuned.slope * tuner.effects(tuned) > 0).all()
    assert k is None or torch.allclose(tuned.slope.abs(), clamps[0].slope / k)


def test_a_k_for_each_layer_calibrates_better_than_the_first_guess(tuner):
    clamp = tuner.with_calm_axes(LAYERS, PAIRS)
    assert tuner.tuned(clamp, None, steps=8)[1].mae < tuner.tuned(clamp, None, steps=0)[1].mae


def test_it_still_steers_where_the_even_mix_alone_loses_too_much_mass(tuner):
    clamp = tuner.with_calm_axes(LAYERS, PAIRS)
    free = tuner.tuned(clamp, None, steps=0)[1]
    tuner.least_mass = 2.0
    assert tuner.tuned(clamp, None, steps=0)[1] == free
