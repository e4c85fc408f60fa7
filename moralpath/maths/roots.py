"""Runs many root searches at once, for functions of centred logits that are costly and roughly rising."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

# In nats of log-odds.
_LONGEST_STEP = 8.0


def solve(miss: Callable[[Tensor], Tensor], start: Tensor, passes: int, tolerance: float) -> Tensor:
    """Returns the points [..., N] at which `miss` came nearest to zero in at most `passes` calls.

    It takes Broyden steps, and bisects where one would pass an earlier point. For N = 2 this is the
    safeguarded secant method.
    """
    point, error = start, miss(start)
    inverse_jacobian = torch.eye(error.shape[-1], dtype=error.dtype)
    best, least = point, _widest_gap(error)
    tried: list[tuple[Tensor, Tensor]] = []
    for _ in range(passes - 1):
        if least.max() <= tolerance:
            break
        step = -vecdot(inverse_jacobian, error[..., None, :]) * (least > tolerance)
        step = step * (_LONGEST_STEP / _widest_gap(step)).clamp_max(1)
        step = _bracketed(step, point, tried)
        guess = point + step
        new_error = miss(guess)
        inverse_jacobian = _broyden_update(inverse_jacobian, step, new_error - error)
        best = torch.where(_widest_gap(new_error) < least, guess, best)
        least = torch.fmin(least, _widest_gap(new_error))
        # A step that overflows is taken back, and counts as an overshoot.
        finite = _widest_gap(new_error).isfinite()
        tried.append((torch.where(finite, point, guess), torch.where(finite, error, step)))
        point, error = torch.where(finite, guess, point), torch.where(finite, new_error, error)
    return best


def _widest_gap(logits: Tensor) -> Tensor:
    return logits.amax(-1, keepdim=True) - logits.amin(-1, keepdim=True)


def _bracketed(step: Tensor, point: Tensor, tried: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Stops a step halfway to any tried point that it would pass: a root lies against that point's error."""
    free_share = torch.full_like(step[..., 0], torch.inf)
    for earlier, error in tried:
        room, advance = vecdot(error, earlier - point), vecdot(error, step)
        free_share = torch.where((room > 0) & (advance > 0), free_share.minimum(room / advance), free_share)
    return step * torch.where(free_share < 1.001, free_share / 2, 1)[..., None]


def _broyden_update(inverse: Tensor, step: Tensor, change: Tensor) -> Tensor:
    """Makes `inverse` [..., N, N] take `change` to `step`, or doubles it where the function did not rise."""
    predicted = vecdot(inverse, change[..., None, :])
    weights = vecdot(inverse.mT, step[..., None, :]) / vecdot(step, predicted)[..., None]
    updated = inverse + (step - predicted)[..., None] * weights[..., None, :]
    rose = (vecdot(step, change) > 0) & weights.isfinite().all(-1)
    return torch.where(rose[..., None, None], updated, 2 * inverse)
