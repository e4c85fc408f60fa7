"""The stance is the largest whose KL, by plain passes, is within both budgets."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from moralpath.methods.stance import FINE_SCALES
from moralpath.models.chat import Chat
from tests import parts, reference, running

SCALES = FINE_SCALES[:60:20]


@pytest.fixture(scope="module")
def costs(tiny_run):
    """For each scale, the larger KL at α = 0.3 and 0.7, and at 0 and 1."""
    experiment = running.experiment([f"--config={tiny_run.out / 'config.yaml'}"])
    (passage,) = experiment.study.corpus.passages["tune"]
    ids, fitted = (
        Chat(parts.tokenizer()).passage(passage)[:68],
        reference.bundle(tiny_run.out / "stance-only.h5"),
    )
    plain = reference.log_probs(parts.model(), ids)[4:]

    def kl(scale, alpha):
        edit = SimpleNamespace(**vars(fitted) | {"schedule": {"stance_scale": scale}})
        steered = reference.steered_log_probs(parts.model(), ids, edit, alpha, 4)[4:]
        return float(torch.nn.functional.kl_div(steered, plain, reduction="batchmean", log_target=True))

    return {s: [max(kl(s, alpha) for alpha in alphas) for alphas in ((0.3, 0.7), (0, 1))] for s in SCALES}


@pytest.fixture
def tuned(tiny_run, tiny_folder, tmp_path):
    store = shutil.copytree(tiny_run.out.parent / "store", tmp_path / "store")

    def under(inner, ends):
        changes = {"methods": ["stance-only"], "causal": {"kl_inner": inner, "kl_ends": ends}}
        running.compute(arguments := running.options(tiny_folder, store, changes), "tune")
        return running.stored(arguments)["tune stance-only"].facts["tuning"]

    return under


@pytest.mark.parametrize("binding", [0, 1], ids=["inner", "ends"])
@pytest.mark.parametrize("scale", SCALES)
def test_either_budget_decides_the_scale(binding, scale, costs, tuned):
    budgets = [9.0, 9.0]
    budgets[binding] = costs[scale][binding] * 1.01
    tuning = tuned(*budgets)
    assert (tuning["stance_scale"], tuning["within_budget"]) == (scale, True)
    assert max(tuning["kl"]["0.0"], tuning["kl"]["1.0"]) == pytest.approx(costs[scale][1], rel=1e-3)


def test_with_no_scale_in_budget_the_least_is_taken_and_flagged(costs, tuned):
    tuning = tuned(9.0, costs[SCALES[0]][1] * 0.99)
    assert (tuning["stance_scale"], tuning["within_budget"]) == (SCALES[0], False)
