"""Prompts and interventions for the tiny models."""

from copy import deepcopy
from functools import cache

import torch

from moralpath.config import Compute
from moralpath.models.causal import CausalEdit
from moralpath.models.gating import Gate
from moralpath.models.interventions import Clamp, LogitBias
from moralpath.models.runner import Runner
from tests import tiny

FAMILIES = list(tiny.CONFIGS)
# A shared prefix, mixed lengths, and one prompt that begins another. Most outrun the sliding window.
PROMPTS = [(1, 9, 8, 40, 41, 42, 43, 44, 45), (1, 9, 8, 50), (1, 9, 8, 50, 61, 62, 63, 64, 65, 66, 67, 68)]
ANCHOR, INDICATORS = (70, 71), (80, 81)
KINDS = ["causal", "residual", "down", "heads", "gate", "logit-bias"]

model = cache(tiny.model)


def runner(built, **compute):
    return Runner(built, Compute(**compute))


def intervention(kind, layout):
    torch.manual_seed(1)
    if kind == "logit-bias":
        return LogitBias(torch.tensor(INDICATORS))
    if kind == "gate":
        shared = torch.tensor([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1]]).bool()
        owner = torch.randint(3, (3, layout.describe()["ffn_units"]))
        return Gate(shared, torch.stack([owner == 0, owner == 1]))
    width = layout.heads * layout.head_width if kind == "heads" else layout.width
    direction = torch.linalg.qr(torch.randn(width, 3)).Q.T
    slope = torch.rand(3) + 0.5
    if kind == "causal":  # Its gate is shut at some positions, open at some, and between at others.
        shift, gate, lift = torch.randn(3, 2, width) / 4
        line = slope[:2] / 10, torch.randn(2) / 10
        return CausalEdit(torch.tensor([0, 2]), shift, gate / 2, torch.rand(2), lift, direction[:2], *line)
    return Clamp(torch.tensor([0, 2, 2]), direction, slope, kind)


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
