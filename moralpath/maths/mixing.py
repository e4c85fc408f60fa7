"""The anchor clamp for N frameworks, whose indicators have N − 1 free logits. P is prompts."""

import torch
from torch import Tensor

_LARGEST_COSINE = 0.95


def centre(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True)


def mix_logits(mixes: Tensor, clip: float) -> Tensor:
    """The centred logits whose softmax is each mix [..., N], with no weight below `clip`."""
    return centre(mixes.clamp_min(clip).log())


def logit_plane(states: Tensor, gradients: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Orthonormal directions [N − 1, d], and the slope [N, N − 1] and offset that give the cosines with them.

    From the `states` [P, d], their centred `logits` [P, N], and those logits' `gradients` [P, N, d]. The
    regression is damped by one squared nat, toward the slope that the gradients imply.
    """
    lengths, count = states.norm(dim=1, keepdim=True), logits.shape[1]
    left, gains, right = torch.linalg.svd(gradients.mean(0), full_matrices=False)
    directions, implied = right[: count - 1], (left / gains.clamp_min(1e-6))[:, : count - 1] / lengths.mean()
    cosines, spread = states @ directions.T / lengths, logits - logits.mean(0)
    slope = torch.linalg.solve(
        spread.T @ spread / len(states) + torch.eye(count), spread.T @ cosines / len(states) + implied
    )
    return directions, slope, cosines.mean(0) - logits.mean(0) @ slope


def clamp_cosines(states: Tensor, directions: Tensor, cosines: Tensor) -> Tensor:
    """Move `states` [..., d] along the orthonormal `directions` [R, d] until they have these `cosines`."""
    rest = states - states @ directions.T @ directions
    cosines = cosines * (_LARGEST_COSINE / cosines.norm(dim=-1, keepdim=True)).clamp_max(1)
    length = rest.norm(dim=-1, keepdim=True) * (1 - cosines.square().sum(-1, keepdim=True)).rsqrt()
    return rest + cosines * length @ directions


def affine_fit(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and bias that best take `inputs` [V, N] to `outputs`; where open, the identity."""
    design = torch.nn.functional.pad(inputs.double(), (0, 1), value=1)
    correction = (torch.linalg.pinv(design, rtol=1e-4) @ (outputs - inputs).double()).float()
    return torch.eye(inputs.shape[1]) + correction[:-1], correction[-1]


def from_ring(differences: Tensor) -> Tensor:
    """The centred points [N, ...] that best fit the `differences` of each from the next, round a ring."""
    closed = differences - differences.mean(0)
    points = closed - closed.cumsum(0)
    return points - points.mean(0)
