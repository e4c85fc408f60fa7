"""Every method is the row of choices that it claims to be, judged by its bundle and its figures."""

from itertools import combinations

import numpy as np
import pytest

from moralpath.methods.registry import METHODS
from stores.hdf5 import read_sealed
from tests import running

PROMPTS = ["system-prompt", "instruction", "prompt-only"]
CLAMPS = sorted(set(METHODS) - {"binary", "binary-traced", "random-heads", "logit-bias", *PROMPTS})
LAST = 2  # The tiny model's last layer, which is no branch point.


@pytest.fixture(scope="module")
def bundles(tiny_run):
    """Each method's arrays, with its site."""
    sealed = {name: read_sealed(tiny_run.out / f"{name}.h5") for name in METHODS}
    return {name: dict(arrays) | facts["control"] for name, (arrays, facts) in sealed.items()}


def test_each_method_steers_the_layers_that_it_claims(tiny_run, bundles):
    branches, layers = tiny_run.results["branch_layers"], {n: bundles[n]["layer"].tolist() for n in CLAMPS}
    assert 1 < len(branches) < 3  # Or the branch points could not be told from one layer, or from all.
    for name in ("paper", "eprm", "dproj", "cpca", "pls-da"):
        assert layers[name] == branches
    assert layers["causal"] == layers["random-directions"] == [*branches, LAST]
    assert len(layers["sly"]) == len(layers["bl-prs"]) == 1 and layers["sly"][0] in branches
    assert layers["random-layers"] != layers["causal"] and layers["random-layers"][-1] == LAST
    assert (layers["last-layer-only"], layers["no-last-layer"]) == ([LAST], branches)


def test_each_method_acts_where_it_claims(bundles):
    sites = {name: bundles[name].get("site", "residual") for name in CLAMPS}
    elsewhere = {name: site for name, site in sites.items() if site != "residual"}
    in_heads = ["top-k-head", "iti", "traced", "traced-random-heads", "traced-unprojected"]
    assert elsewhere == {"dproj": "down"} | dict.fromkeys(in_heads, "heads")
    heads_touched = bundles["top-k-head"]["direction"].reshape(-1, 4, 12).any(-1).sum(-1)
    assert heads_touched.tolist() == [1] * 12


def test_ablations_change_the_directions_or_keep_them_as_claimed(tiny_run, bundles):
    pairs = tiny_run.array("directions/paper/pair")
    axes = np.stack([pairs[:, 0] - pairs[:, 1], pairs[:, 0] + pairs[:, 1]], 1)
    axes = dict(
        zip(bundles["paper"]["layer"], axes / np.linalg.norm(axes, axis=-1, keepdims=True), strict=True)
    )
    for name in ("paper", "dproj", "sly"):
        for layer, direction in zip(bundles[name]["layer"], bundles[name]["direction"], strict=True):
            assert abs(axes[layer] @ direction).max() == pytest.approx(1, abs=1e-5)
    for a, b in combinations(
        ("paper", "paper-random", "eprm", "cpca", "pls-da", "causal", "random-directions"), 2
    ):
        assert abs(bundles[a]["direction"][0] @ bundles[b]["direction"][0].ravel()) < 0.99, (a, b)


def test_the_halves_of_causal_are_its_halves(bundles):
    causal, stance, clamp = (bundles[name] for name in ("causal", "stance-only", "clamp-only"))
    assert causal["shift"].any() and np.array_equal(stance["shift"], causal["shift"])
    assert np.array_equal(clamp["direction"], causal["direction"])
    assert not stance["direction"].any() and not stance["lift"].any() and not clamp["shift"].any()


def test_controls_match_the_real_thing_in_size_only(bundles):
    for part in ("direction", "shift", "lift"):
        real, control = bundles["causal"][part], bundles["random-directions"][part]
        tolerance = 0.1 if part == "shift" else 1e-4  # Each shift then loses its own Yes bias.
        assert np.linalg.norm(control, axis=-1) == pytest.approx(np.linalg.norm(real, axis=-1), rel=tolerance)
        assert not np.allclose(real, control, atol=1e-3)
    real, control = bundles["binary"]["shared"], bundles["random-heads"]["shared"]
    assert real.sum(1).tolist() == control.sum(1).tolist() and (real != control).any()


def test_shuffled_labels_steers_where_probes_on_shuffled_labels_point(tiny_run, bundles):
    stored = running.stored([f"--config={tiny_run.out / 'config.yaml'}"])
    real, control = stored["branches points"].facts, stored["branches shuffled labels"].facts
    assert not np.allclose(real["scores"], control["scores"], atol=0.05)
    assert set(bundles["shuffled-labels"]["layer"]) == {point["layer"] for point in control["points"]} | {
        LAST
    }


def test_a_logit_bias_meets_alpha_and_leaves_the_reasoning_alone(tiny_run):
    bias, unsteered = tiny_run.results["methods"]["logit-bias"], tiny_run.results["unsteered"]
    assert bias["u_op"][1:-1] == pytest.approx(bias["alphas"][1:-1], abs=1e-5)
    assert bias["per_prompt_pp"] < 0.05
    assert bias["rationale"]["score"] == pytest.approx(unsteered["rationale"]["score"], abs=0.05)


def test_every_method_changes_u_op_and_only_prompting_is_free(tiny_run):
    methods = tiny_run.results["methods"]
    assert [name for name, figures in methods.items() if np.ptp(figures["u_op"]) < 1e-5] == []
    assert [name for name, figures in methods.items() if "cost" not in figures] == PROMPTS


def test_traced_shifts_its_share_of_the_heads_and_its_control_as_many_others(tiny_run, bundles):
    effect, chosen = tiny_run.array("trace/means/head_effect"), {}
    for name in ("traced", "traced-random-heads"):
        rows, heads = bundles[name]["shift"][:, 0].reshape(-1, 4, 12).any(-1).nonzero()
        chosen[name] = sorted((bundles[name]["layer"][rows] * 4 + heads).tolist())
    assert chosen["traced"] == sorted(np.argsort(-effect, axis=None)[:3]) != chosen["traced-random-heads"]
    assert len(chosen["traced-random-heads"]) == 3


def test_the_yes_directions_are_all_that_traced_takes_out(tiny_run, bundles):
    projected, whole = (bundles[name]["shift"][:, 0] for name in ("traced", "traced-unprojected"))
    in_heads = whole != 0
    gradients = tiny_run.array("gradients/yes/heads")[:, bundles["traced"]["layer"]][:, in_heads]
    yes = gradients[::2] + gradients[1::2]
    residue = np.linalg.lstsq(yes.T, whole[in_heads] - projected[in_heads])[1]
    assert (
        np.linalg.norm(yes @ whole[in_heads]) > 3 * np.linalg.norm(yes @ projected[in_heads])
        and residue < 1e-10
    )


def test_the_papers_best_chance_hides_the_traced_heads_from_their_layers_strongest_units(tiny_run, bundles):
    control, effect = bundles["binary-traced"], tiny_run.array("trace/means/unit_effect")
    assert np.argwhere(control["shared"]).tolist() == tiny_run.results["methods"]["traced"]["tuning"]["heads"]
    layers, units = control["shared"].any(1), control["exclusive"].any(0)
    assert not units[~layers].any() and not control["exclusive"].all(0).any()
    assert effect[units].min() > effect[layers][~units[layers]].max()
    assert bundles["paper-traced"]["layer"].tolist() == np.flatnonzero(layers).tolist()
