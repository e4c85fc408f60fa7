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
