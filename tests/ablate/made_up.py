"""The outcomes of a grid that never ran."""

from moralpath.ablate.grid import Grid
from moralpath.ablate.running import Outcome
from tests.report import synthetic


def outcomes(axes, results):
    cells = Grid(grid=axes).cells()
    return [Outcome(n, cell, found) for n, (cell, found) in enumerate(zip(cells, results, strict=True), 1)]


def results(slope, method="paper", seed=0, at_equal_kl=1.0):
    """The references depend only on the seed."""
    swing = [slope * step for step in (3, 6, 8)]
    tradeoff = {
        "alphas": [0, 0.15, 0.3, 0.7, 0.85, 1],
        "n": 4,
        "curve_kl": [slope**2 * step for step in (0.02, 0.1, 0.3)],
        "curve_swing": swing,
        "curve_swing_ci": synthetic.around(swing, 0.5),
        "equal_kl": 0.05,
        "swing_at_equal_kl": at_equal_kl,
    }
    flat = tradeoff | dict.fromkeys(("curve_kl", "curve_swing"), [0.0] * 3)
    flat |= {"curve_swing_ci": [[0.0, 0.0]] * 3, "swing_at_equal_kl": None}
    return synthetic.results() | {
        "unsteered": synthetic.subject("unsteered", seed / 50) | {"tradeoff": flat},
        "poles": synthetic.calibration(0.1 + seed**2 / 10, [0.0, 1.0]),
        "methods": {method: synthetic.subject(method, slope) | {"tradeoff": tradeoff}},
    }
