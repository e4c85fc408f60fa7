"""Choose DLC's k and orientation from one measured response.

DLC clamps to ± logit(α) / k, so the model's answer at every k, sign and α lies on one curve.
"""

from typing import NamedTuple

import numpy as np

ALPHAS = np.linspace(0, 1, 11)


class Choice(NamedTuple):
    k: float
    sign: int
    mae: float
    mass: float
    """The lowest over α."""

    def rank(self, floor: float) -> tuple[bool, float]:
        """Lower is better: the best calibration that keeps the mass, or else the most mass."""
        return (False, self.mae) if self.mass >= floor else (True, -self.mass)


def probing_targets(count: int, reach: float) -> np.ndarray:
    """Zero, and `count` targets on each side of it, geometrically spaced up to `reach`."""
    side = np.geomspace(reach / 3000, reach, count)
    return np.concatenate([-side[::-1], [0], side])


def choose_scale(
    targets: np.ndarray, u_op: np.ndarray, mass: np.ndarray, clip: float, floor: float, k: float | None = None
) -> Choice:
    """From the mean `u_op` and `mass` [T] at the rising `targets` [T]. A given `k` leaves only the sign."""
    clipped = ALPHAS.clip(clip, 1 - clip)
    wanted, least = np.log(clipped / (1 - clipped)), targets[targets > 0][0]

    def predicted(k: float, sign: int) -> Choice:
        at, known = np.arcsinh(sign * wanted / k / least), np.arcsinh(targets / least)
        error = np.abs(np.interp(at, known, u_op) - ALPHAS).mean()
        return Choice(float(k), sign, float(error), float(np.interp(at, known, mass).min()))

    candidates = [k] if k else wanted[-1] / np.geomspace(least, targets[-1], 120)
    signed = (min(predicted(k, 1), predicted(k, -1), key=lambda choice: choice.mae) for k in candidates)
    return min(signed, key=lambda choice: choice.rank(floor))
