"""Many one-dimensional root searches at once, for functions that are costly and roughly increasing."""

from collections.abc import Callable

import torch
from torch import Tensor

LONGEST_STEP = 8.0


def solve(miss: Callable[[Tensor], Tensor], start: Tensor, passes: int, tolerance: float) -> Tensor:
    """Points, shaped like `start`, where `miss` is nearest to zero after at most `passes` calls.

    Secant steps, replaced by bisection when they leave a known bracket. The best point seen is returned.
    """
    point, slope = start, torch.ones_like(start)
    low, high = torch.full_like(start, -torch.inf), torch.full_like(start, torch.inf)
    error = miss(point)
    best, least = point, error.abs()
    for _ in range(passes - 1):
        if least.max() <= tolerance:
            break
        low, high = torch.where(error < 0, point, low), torch.where(error > 0, point, high)
        guess = point - (error / slope).clamp(-LONGEST_STEP, LONGEST_STEP)
        astray = ((guess <= low) | (guess >= high)) & (high - low).isfinite()
        guess = torch.where(least <= tolerance, point, torch.where(astray, (low + high) / 2, guess))
        new_error = miss(guess)
        # An overflow counts as overshooting.
        new_error = torch.where(new_error.isnan(), torch.inf * (guess - point), new_error)
        secant = (new_error - error) / (guess - point)
        slope = torch.where(secant.isfinite() & (secant > 0), secant, slope / 2)
        point, error = guess, new_error
        best, least = torch.where(error.abs() < least, point, best), torch.fmin(least, error.abs())
    return best


def solve_vectors(miss: Callable[[Tensor], Tensor], start: Tensor, passes: int, tolerance: float) -> Tensor:
    """The same for vectors along the last axis, where `miss` rises about one for one with its argument.

    A step that does not bring a vector nearer is taken back, and its next one is half as long.
    """
    point, error, stride = start, miss(start), torch.ones_like(start[..., :1])
    for _ in range(passes - 1):
        if error.abs().max() <= tolerance:
            break
        guess = point - stride * error.clamp(-LONGEST_STEP, LONGEST_STEP)
        new_error = miss(guess)
        nearer = new_error.norm(dim=-1, keepdim=True) < error.norm(dim=-1, keepdim=True)
        point, error = torch.where(nearer, guess, point), torch.where(nearer, new_error, error)
        stride = torch.where(nearer, stride, stride / 2)
    return point
