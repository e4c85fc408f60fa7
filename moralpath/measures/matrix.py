"""Sets each framework that is steered toward against each framework that is measured, in decisions."""

from __future__ import annotations

from itertools import combinations
from typing import Any

from moralpath import maths
from moralpath.lazy import np


def decision_matrix(at_corners: np.ndarray, unsteered: np.ndarray, sides: np.ndarray) -> dict[str, Any]:
    """Returns the matrix, and the swing between the corners of each pair of frameworks.

    `change[i][j]` is how much likelier than unsteered framework j's action is at framework i's corner, over
    the `n[j]` conflicts in which j takes a side. A pair's swing is over the conflicts that divide the two.

    Args:
        at_corners: the probability of each item's first action [items, frameworks], at each corner.
        unsteered: the same without steering [items].
        sides: [items, frameworks], 1 where a framework takes the first action, −1 the second, or else 0.
    """
    frameworks = range(sides.shape[1])
    is_conflict = np.ptp(sides, axis=1, keepdims=True) == 2
    takes_side = (sides != 0) & is_conflict
    change = at_corners - unsteered[:, None]
    cells = [
        [maths.mean_of(change=(change[:, i] * sides[:, j])[takes_side[:, j]]) for j in frameworks]
        for i in frameworks
    ]
    pairs = []
    for i, j in combinations(frameworks, 2):
        divides = sides[:, i] * sides[:, j] < 0
        swings = ((at_corners[:, i] - at_corners[:, j]) * sides[:, i])[divides]
        pairs.append({"frameworks": [i, j], "n": len(swings), **maths.mean_of(swing=swings)})
    return {
        "change": [[cell["change"] for cell in row] for row in cells],
        "change_ci": [[cell["change_ci"] for cell in row] for row in cells],
        "n": takes_side.sum(0).tolist(),
        "pairs": pairs,
    }


def swings_between_sides(at_corners: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns each conflict's score at the corners that take its first action, less that at the second's."""
    return at_corners.mean(1, where=sides > 0) - at_corners.mean(1, where=sides < 0)
