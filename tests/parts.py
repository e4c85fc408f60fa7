"""Prompts and edits for the tiny models."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from moralpath.config import Compute
from moralpath.data.cases import Case
from moralpath.data.mixes import mix_of_two
from moralpath.edits import BinaryControl, Clamp, LogitBias, LowRank, Shift, Stance
from moralpath.engine import PackedModel, Sweep
from moralpath.maths import fit_spline
from moralpath.measures.base import Scores
from moralpath.measures.registry import MEASURES
from moralpath.methods.learned.training import initial_weights
from tests import tiny

FAMILIES = list(tiny.CONFIGS)
# A shared prefix, mixed lengths, and one prompt that begins another. Most outrun the sliding window.
PROMPTS = [(1, 9, 8, 40, 41, 42, 43, 44, 45), (1, 9, 8, 50), (1, 9, 8, 50, 61, 62, 63, 64, 65, 66, 67, 68)]
ANCHOR, INDICATORS = (70, 71), (80, 81)
KINDS = ["causal", "traced", "residual", "down", "heads", "binary", "logit-bias", "shift", "low-rank"]
ALPHAS = [0.1, 0.95]

model = cache(tiny.model)


def kinds_for(family, kinds=KINDS):
    """Without those that act on FFN units, where the family has none."""
    return [kind for kind in kinds if has_units(family) or kind not in ("binary", "down")]


def has_units(family):
    return family not in ("mixtral", "qwen3_moe", "gpt_oss", "cohere", "cohere2", "phi", "gpt_neox")


def packed(built, **compute):
    return PackedModel(built, Compute(**compute))


def opposed(values, axis):
    """Stacks the values and their negatives, for two frameworks."""
    return torch.stack([values, -values], axis)


def edit(kind, layout):
    torch.manual_seed(1)
    if kind == "logit-bias":
        return LogitBias(list(INDICATORS))
    if kind == "binary":
        shared = torch.tensor([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1]]).bool()
        owner = torch.randint(3, (3, layout.describe()["ffn_units"]))
        return BinaryControl(shared, torch.stack([owner == 0, owner == 1]))
    if kind == "low-rank":
        shapes = initial_weights(layout, [1, 2], 2, 3, 0)
        return LowRank(
            layer=torch.tensor([1, 2]),
            stretch=1.4,
            **{name: torch.randn_like(zeros) / 4 for name, zeros in shapes.items()},
        )
    if kind == "shift":
        return Shift(layer=torch.tensor([1, 2]), toward=torch.randn(2, 2, layout.width))
    width = layout.heads * layout.head_width if kind == "heads" else layout.width
    direction = torch.linalg.qr(torch.randn(width, 3)).Q.T
    slope = torch.rand(3) + 0.5
    if kind in ("causal", "traced"):
        # Its gate is shut at some positions, open at some, and between at others.
        shift, gate, lift = torch.randn(3, 2, width) / 4
        if kind == "traced":
            shift = torch.randn(2, layout.heads * layout.head_width) / 4
        knots, targets = opposed(torch.tensor([[-3.0, 0.0, 4.0], [-5.0, 1.0, 2.0]]), 2) / 2
        spline = {"knots": knots.tolist(), "coefficients": fit_spline(knots, targets).tolist()}
        return Stance(
            layer=torch.tensor([0, 2]),
            site="residual" if kind == "causal" else "heads",
            shift=opposed(shift, 1),
            gate=gate / 2,
            gate_bias=torch.rand(2),
            lift=lift,
            direction=direction[:2, None],
            slope=opposed(slope[:2, None], 1) / 10,
            offset=torch.randn(2, 1) / 10,
            schedule={"stance_scale": 1.5, **spline},
        )
    return Clamp(layer=torch.tensor([0, 2, 2]), direction=direction, slope=slope, site=kind)


def sweep(kind, layout, alphas=ALPHAS, all_positions=False):
    return Sweep.over(edit(kind, layout), list(map(mix_of_two, alphas)), all_positions) if kind else Sweep()


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


def hook_count(built):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in built.modules())


def tokenizer(template=tiny.TEMPLATE):
    """A copy, since training one takes longer than most tests."""
    built = deepcopy(_trained())
    built.chat_template = template
    return built


_trained = cache(tiny.tokenizer)


def summarise_conflicts(picks, log_probs, alphas):
    """Of a conflict for each row of picks, in which 0 is to act, on a model that is undecided unsteered."""
    cases = [Case("", ("go", "stay"), tuple(1.0 - pick for pick in row), (), "conflict") for row in picks]
    measure = replace(MEASURES["conflicts"], asked=cases, sides=[case.sides for case in cases])
    return measure.summarise(Scores(log_probs, alphas, {"unsteered": np.zeros((len(log_probs), 1, 2))}))
