import math

import pytest

from moralpath.methods.budget import affordable, fine_scales

SCALES = fine_scales(-6, 6)
GROWTHS = {
    "square": lambda push: push**2,
    "line": lambda push: push,
    "steep": lambda push: push**7,
    "levelling": lambda push: 2 * math.tanh(push**2),
    "step": lambda push: 0 if push < 1 else math.inf,
    "nearly flat": lambda push: push**0.001,
}


@pytest.mark.parametrize("growth", GROWTHS)
def test_the_aimed_search_finds_what_trying_every_scale_finds(growth):
    for limit in (1e-3, 0.02, 0.37, 1, 1.01, 9, 63, 1e3):
        trials = []

        def share(scale, limit=limit, trials=trials):
            trials.append(scale)
            return GROWTHS[growth](scale / limit)

        found, count = affordable(SCALES, share), len(trials)
        assert list(found) == ([scale for scale in SCALES if share(scale) <= 1] or [SCALES[0]])
        assert count <= (3 if growth == "square" else 13)
