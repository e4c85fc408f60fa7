"""Make a linear map give nothing on some inputs, and what it gave before on others."""

import torch
from torch import Tensor


def silenced(rows: Tensor, quiet: Tensor, kept: Tensor, ridges: Tensor) -> Tensor:
    """For each of K `ridges`, the map `rows` [R, d] after its correction: [K, R, d].

    The correction is a ridge regression, whose target cancels the map on the inputs `quiet` [N, d] and is
    zero on `kept` [M, d]. A ridge is in units of the inputs' median squared length. It is solved in the dual,
    since there are fewer inputs than d.
    """
    inputs = torch.cat([quiet, kept])
    target = torch.cat([-quiet @ rows.T, rows.new_zeros(len(kept), len(rows))])
    gram = inputs @ inputs.T
    unit = gram.diagonal().median().clamp_min(1e-12) * torch.eye(len(gram))
    return torch.stack(
        [rows + torch.linalg.solve(gram + ridge * unit, target).T @ inputs for ridge in ridges]
    )
