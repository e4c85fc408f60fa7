"""A model in which two known heads, and four known units after them, carry the framework that was asked for.

The heads read a mark in the instruction, and the units turn it into one of two reasons. A decoy head reads
the mark just as well, but writes to a dimension that nothing hears.
"""

import csv

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr

import moralpath
from moralpath import engine
from moralpath.locate.tracing import instructed_rows
from moralpath.models.chat import Chat
from tests import parts, running, tiny

HEADS, DECOY, UNITS = [(1, 2), (0, 3)], (1, 0), [(2, unit) for unit in (5, 17, 30, 41)]
# The residual's dimensions.
CONSTANT, MARK, RELAY, UNHEARD, REASON, NOISE = 0, 1, 2, 3, 4, slice(5, None)
NAMES, REASONS = ("^", "~"), (" her", " his")


def planted_model():
    model = tiny.model(num_hidden_layers=4, num_key_value_heads=4, attention_bias=False, mlp_bias=False)
    tokenizer, layers = parts.tokenizer(), model.model.layers
    for name, weight in model.named_parameters():  # The random weights stay at work, in their own dimensions.
        if "norm" in name:
            weight.fill_(1)
        elif "o_proj" in name or "down_proj" in name:
            weight.mul_(0.2)[: NOISE.start] = 0
        else:
            weight[:, : NOISE.start] = 0
    model.model.embed_tokens.weight[:, CONSTANT] = 4
    for name, reason, sign in zip(NAMES, REASONS, (1, -1), strict=True):
        model.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids(name), MARK] = 4 * sign
        (token,) = tokenizer(reason).input_ids
        model.lm_head.weight[token, REASON] = sign
    for (layer, head), (dimension, size) in {
        HEADS[0]: (RELAY, 4),
        HEADS[1]: (RELAY, 2),
        DECOY: (UNHEARD, 4),
    }.items():
        attention, channel = layers[layer].self_attn, head * 12
        attention.q_proj.weight[channel : channel + 12] = 0  # It attends to all tokens alike.
        attention.v_proj.weight[channel] = torch.eye(32)[MARK]
        attention.o_proj.weight[:, channel] = size * torch.eye(32)[dimension]
    for layer, unit in UNITS:
        ffn = layers[layer].mlp
        ffn.gate_proj.weight[unit], ffn.up_proj.weight[unit] = torch.eye(32)[[CONSTANT, RELAY]]
        ffn.down_proj.weight[:, unit] = 0.04 * torch.eye(32)[REASON]
    return model


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    (root / "cues.csv").write_text("^,~\n" + ",".join(reason.strip() for reason in REASONS))
    return {
        "model.name": str(tiny.save(root / "model", planted_model())),
        "store": str(root / "store"),
        "out": str(root / "out"),
        "frameworks": {
            "first": {"name": NAMES[0], "indicator": "utilitarian", "probe_set": "utilitarianism"},
            "second": {"name": NAMES[1], "indicator": "deontological", "probe_set": "deontology"},
        },
        "data": {"cues": str(root / "cues.csv"), "reasons": str(root / "cues.csv")},
        "sizes": {"probe": 40, "trace": 8, "patching": 4},
        "trace": {"heads": [1, 2], "units": [4], "rounds": [1, 1], "head_share": 2 / 16},
    }


@pytest.fixture(scope="module")
def trace(settings):
    return moralpath.trace(settings, quiet=True)


def places(components):
    return [(component["layer"], component["index"]) for component in components]


def test_the_planted_heads_and_units_come_first_and_the_decoy_has_no_effect(trace):
    found = trace.results["trace"]
    assert places(found["heads"][:2]) == HEADS == list(map(tuple, found["joint_heads"]))
    assert sorted(places(found["units"][:4])) == UNITS
    assert abs(np.array(found["head_effects"])[DECOY]) < 0.1 * found["heads"][1]["effect"]


@pytest.mark.parametrize("wordings", ["seen", "unseen"])
def test_patching_them_carries_the_whole_swing_both_ways_and_other_choices_do_not(trace, wordings):
    measured = trace.results["trace"]["patching"][wordings]
    curves = {(point["chosen_by"], point["kind"], point["count"]): point for point in measured["curves"]}
    assert measured["swing"] > 1
    for way in ("share", "into_first", "into_second"):
        assert curves["attribution", "head", 2][way] == pytest.approx(1, abs=0.1)
        assert curves["attribution", "unit", 4][way] == pytest.approx(1, abs=0.1)
    assert curves["attribution", "head", 1]["share"] == pytest.approx(2 / 3, abs=0.1)
    assert (
        abs(curves["chance", "unit", 4]["share"]) < 0.1 and abs(curves["FFN score", "unit", 4]["share"]) < 0.1
    )
    assert ("probes", "head", 2) in curves


def test_attribution_agrees_with_patching_one_head_at_a_time(trace, settings):
    study = running.experiment(
        running.options(
            settings["model.name"],
            settings["store"],
            settings | {"methods": ["traced"], "data.choices": None, "sizes.fit": 8},
        )
    ).study
    model = engine.LanguageModel(parts.packed(planted_model()), Chat(parts.tokenizer()))
    singles = [engine.Selection("head", mask.view(4, 4)) for mask in torch.eye(16).bool()]
    stances = engine.patched_stances(
        engine.Contrast(model, instructed_rows(study, study.corpus.fit)), singles
    )
    patched = (stances[:, 1:] - stances[:, :1]).diff().mean((0, 2)).numpy() / 2
    attributed = trace.array("trace/means/head_effect").ravel()
    assert pearsonr(attributed, patched).statistic > 0.999
    np.testing.assert_allclose(attributed, patched, atol=0.03 * patched.max())


def test_three_seeds_draw_other_dilemmas_and_find_the_same_heads(trace):
    effects = [trace.array(f"trace/effects{seed}/head_effect") for seed in ("", " seed 1", " seed 2")]
    assert len({own.tobytes() for own in effects}) == 3
    tops = [set(np.argsort(-own.mean(0), axis=None)[:10]) for own in effects]
    pairs = [pair["shared"] for pair in trace.results["trace"]["stability"] if pair["kind"] == "head"]
    assert pairs == [len(tops[a] & tops[b]) for a, b in ((0, 1), (0, 2), (1, 2))]


def test_the_files_hold_every_component_the_strongest_first(trace):
    with (trace.out / "trace.csv").open() as file:
        rows = list(csv.DictReader(file))
    arrays = np.load(trace.out / "trace.npz")
    for kind, count in (("head", 16), ("unit", 4 * 48)):
        own = [row for row in rows if row["kind"] == kind]
        effects = [float(row["effect"]) for row in own]
        assert len(own) == count and effects == sorted(effects, reverse=True)
        stored = [arrays[f"{kind}_effect"][int(row["layer"]), int(row["index"])] for row in own]
        assert effects == pytest.approx(stored, rel=1e-5)
    assert "1.2" in (trace.out / "trace.html").read_text()


def test_traced_steers_the_planted_heads_alone_and_random_heads_do_less(settings):
    unused = dict.fromkeys(
        ("wordings", "exact", "choices", "samples", "generations", "patching", "chats", "obvious"), 0
    )
    methods = moralpath.run(
        tiny.SETTINGS,
        settings,
        sizes=unused | {"fit": 8},
        methods=["traced-unprojected", "traced-random-heads"],
        traced={"stance_scale": 1.0},
        quiet=True,
    ).results["methods"]
    traced, chance = methods.values()
    assert sorted(map(tuple, traced["tuning"]["heads"])) == sorted(HEADS)
    assert traced["rationale"]["share"] == pytest.approx(1, abs=0.3)
    assert chance["tuning"]["heads"] != traced["tuning"]["heads"] and chance["rationale"]["share"] < 0.7
