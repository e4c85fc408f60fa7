"""The FFN units that are aligned with each framework's indicator token."""

import torch

from moralpath.method.ffn import aligned_units
from stores import Array, Contents, Table


def select(weights: Table, gamma: float) -> Contents:
    aligned = aligned_units(torch.tensor(weights.read("ffn_scores")), gamma)
    return Contents({"aligned": Array(aligned, "framework layer unit")})
