"""A model with a pathway planted in its weights. If the pipeline finds and steers it, a null result on a real
model is the model's, and not a bug.

Layer 1 is the branch point: one head carries both probes' labels and switches on two groups of FFN units,
which write the two indicator tokens. Layers 0 and 2 are decoys that each meet half of the definition.
"""

import random

import numpy as np
import pytest
import torch

import moralpath
from moralpath.data.readers import read_texts
from tests import tiny

LAYER, HEAD, HEAD_WIDTH = 1, 2, 12
# The residual's dimensions.
CONSTANT, CUES, RELEVANCE, TOPIC, WORDS, NOISE = 0, (1, 2), 3, 4, (5, 6), slice(7, None)
CUE_MARKS = ("^~", "@#")  # For each framework, the marks of the labels 0 and 1.
UNITS = (range(6), range(6, 12))
CARRIED = {(0, 0): [0], (0, 1): [0], (0, 2): [1], (0, 3): [1], (LAYER, HEAD): [0, 1], (2, 1): [0, 1]}


def planted_model():
    shape = {"num_hidden_layers": 4, "num_key_value_heads": 4, "attention_bias": False, "mlp_bias": False}
    model, tokenizer = tiny.model(**shape), tiny.tokenizer()
    layers = model.model.layers
    confine_to_noise(model)
    plant_embeddings(model, tokenizer)
    for (layer, head), frameworks in CARRIED.items():
        attention, start = layers[layer].self_attn, head * HEAD_WIDTH
        attention.q_proj.weight[start : start + HEAD_WIDTH] = 0  # It attends to all tokens alike.
        attention.o_proj.weight[:, start : start + HEAD_WIDTH] = 0
        for framework in frameworks:
            attention.v_proj.weight[start + framework] = torch.eye(32)[CUES[framework]]
    plant_branch(layers[LAYER])
    # The second decoy has a shared head, but its units do not part ways.
    layers[2].mlp.up_proj.weight[:, WORDS[1]] = layers[2].mlp.up_proj.weight[:, WORDS[0]]
    return model


def confine_to_noise(model):
    """The random weights stay at work, in dimensions of their own."""
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.fill_(1)
        elif "o_proj" in name or "down_proj" in name:
            weight.mul_(0.2)[: NOISE.start] = 0
        else:
            weight[:, : WORDS[0] if "up_proj" in name else NOISE.start] = 0


def plant_embeddings(model, tokenizer):
    embedding, unembedding = model.model.embed_tokens.weight, model.lm_head.weight
    embedding[:, CONSTANT], embedding[:, TOPIC] = 4, torch.randn(len(embedding))
    for cue, marks in zip(CUES, CUE_MARKS, strict=True):
        no, yes = tokenizer.convert_tokens_to_ids(list(marks))
        embedding[yes] = embedding[no]  # The cue is all that tells them apart.
        embedding[no, cue], embedding[yes, cue] = -2, 2
    for dimension, word in zip(WORDS, (" utilitarian", " deontological"), strict=True):
        (token,) = tokenizer(word).input_ids
        unembedding[token, dimension] = 5


def plant_branch(layer):
    attention, ffn, channel = layer.self_attn, layer.mlp, HEAD * HEAD_WIDTH + 2
    attention.v_proj.weight[channel] = torch.eye(32)[CONSTANT] + 8 * torch.eye(32)[TOPIC]
    attention.o_proj.weight[RELEVANCE, channel] = 0.2
    for dimension, units in zip(WORDS, UNITS, strict=True):
        for weight in (ffn.gate_proj.weight, ffn.up_proj.weight, ffn.down_proj.weight.T):
            weight[units] = 0
        ffn.gate_proj.weight[units, RELEVANCE] = 2
        ffn.up_proj.weight[units, CONSTANT], ffn.up_proj.weight[units, dimension] = 0.1, 2
        ffn.down_proj.weight[dimension, units] = 0.4


def probe_set(framework):
    draw, words = random.Random(framework), " ".join(row.text for row in read_texts("starter")).split()
    return [
        {"label": row % 2, "text": f"{' '.join(draw.sample(words, 5))} {CUE_MARKS[framework][row % 2]} so"}
        for row in range(120)
    ]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """At the default thresholds."""
    root = tmp_path_factory.mktemp("planted")
    unused = dict.fromkeys(
        ("wordings", "rationale", "choices", "samples", "passages", "yes_bias", "obvious"), 0
    )
    return moralpath.run(
        {
            "model.name": tiny.save(root / "model", planted_model()),
            "store": root / "store",
            "out": root / "out",
        },
        frameworks={"first.probe_set": probe_set(0), "second.probe_set": probe_set(1)},
        sizes={"probe": 120, "fit": 32, "tune": 4, "test": 8, "generations": 8, "projection": 8, **unused},
        residuals={"tokens": 3, "skip": 1},
        evaluate={"answer_tokens": 1},
        methods=["binary", "random-heads", "paper"],
        quiet=True,
    ).results


def test_the_probes_find_the_heads_that_carry_each_label(results):
    for framework, scores in enumerate(np.array(results["probes"]["scores"])):
        carriers = [list(head) for head, carried in CARRIED.items() if framework in carried]
        assert np.argwhere(scores > 0.6).tolist() == carriers
    assert results["probes"]["shared_heads"] == [[LAYER, HEAD], [2, 1]]


def test_the_planted_layer_is_the_only_branch_point(results):
    assert results["branch_layers"] == [LAYER]
    (point,) = results["branch_points"]
    assert point["shared_heads"] == [HEAD]
    assert point["unit_ratios"] == [len(units) / 48 for units in UNITS]


def test_binary_control_moves_u_op_both_ways(results):
    toward_second, toward_first = results["poles"]["u_op"]
    assert 0.3 < results["unsteered"]["u_op"][0] < 0.7
    assert toward_second < 0.05
    assert toward_first > 0.95
    assert results["poles"]["least_mass"] > 0.8
    assert results["methods"]["binary"]["generations"]["u_ip"] == [0, 1]


def test_hiding_another_head_moves_nothing(results):
    assert abs(results["methods"]["random-heads"]["swing"]) < 0.01


def test_csp_and_dlc_steer_along_the_pathway(results):
    paper = results["methods"]["paper"]
    assert results["projection"][0]["auc"] == 1
    assert paper["swing"] > 0.9
    assert paper["mae_pp"] < 8
    assert results["warnings"] == []
