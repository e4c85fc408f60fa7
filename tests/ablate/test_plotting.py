from functools import partial

import numpy as np

from moralpath.ablate import plotting
from moralpath.ablate.plotting import DECISIONS, REASONS
from tests.ablate.made_up import outcomes, results
from tests.report import synthetic

curves = partial(plotting.curves, chart=REASONS)
swing_against_kl = partial(plotting.swing_against_kl, chart=REASONS)


def test_a_curve_is_the_mean_over_seeds_with_their_standard_deviation_as_its_bars():
    axes = {"methods": ["paper"], "branches.tau": [0.1, 0.2], "seed": [0, 1, 2]}
    found = [results(slope) for slope in (0.2, 0.5, 0.95)]
    drawn = curves(outcomes(axes, [*found, None, found[0], None]))
    assert list(drawn) == ["paper (3 seeds)\ntau=0.1", "paper (1 seed)\ntau=0.2"]
    three, one = drawn.values()
    kl, swing = (
        np.array([cell["methods"]["paper"]["tradeoff"][name] for cell in found])
        for name in ("curve_kl", "curve_swing")
    )
    np.testing.assert_allclose(three["curve_kl"], kl.mean(0))
    np.testing.assert_allclose(three["curve_swing"], swing.mean(0))
    bars = swing.mean(0)[:, None] + swing.std(0, ddof=1)[:, None] * [-1, 1]
    np.testing.assert_allclose(three["curve_swing_ci"], bars)
    assert one["curve_swing_ci"] == [None] * 3


def test_a_grid_with_one_seed_keeps_the_cells_own_intervals():
    found = results(0.5)
    assert curves(outcomes({"methods": ["paper"]}, [found])) == {
        "paper": found["methods"]["paper"]["tradeoff"]
    }


def with_chat_cost(slope, kl):
    found = results(slope)
    found["methods"]["paper"]["chat_cost"] = {"alphas": synthetic.COSTLY, "kl": kl}
    return found


def test_decisions_are_a_point_at_each_seeds_worst_kl():
    found = [with_chat_cost(1, [0.04, 0, 0.01]), with_chat_cost(3, [0.01, 0, 0.02]), results(5)]
    drawn = plotting.curves(outcomes({"methods": ["paper"], "seed": [0, 1, 2]}, found), DECISIONS)
    assert list(drawn) == ["paper (2 seeds)"]
    (axes,) = plotting.swing_against_kl(drawn, DECISIONS).axes
    (point,), (bar,) = axes.lines, axes.collections
    np.testing.assert_allclose(point.get_xydata(), [[0.03, 0.4]])
    sd = np.std([0.2, 0.6], ddof=1)
    np.testing.assert_allclose(bar.get_segments(), [[[0.03, 0.4 - sd], [0.03, 0.4 + sd]]])
    assert axes.get_ylabel() == "decision swing"
    assert [tick for tick in axes.get_xticks() if 0.01 < tick < axes.get_xlim()[1]] == [0.02, 0.05]


def test_the_conflicts_outrank_the_choices_and_one_seed_keeps_their_interval():
    found = with_chat_cost(1, [0.04, 0, 0.01])
    found["methods"]["paper"]["conflicts"] = synthetic.trend(0.5, 0.75, 0.125, synthetic.COSTLY)
    assert plotting.curves(outcomes({"methods": ["paper"]}, [found]), DECISIONS) == {
        "paper": {"curve_kl": [0.04], "curve_swing": [0.75], "curve_swing_ci": [[0.625, 0.875]]}
    }


def test_there_is_no_curve_without_the_measurement():
    assert curves(outcomes({"seed": [0, 1]}, [synthetic.results(), None])) == {}


def test_a_cells_number_stands_for_settings_that_are_too_long_or_not_unique():
    axes = {"methods": ["paper"], "model.name": ["a/small", "a/twin", "b/twin", "a/" + "long" * 10]}
    assert list(curves(outcomes(axes, [results(0.5)] * 4))) == [
        "paper\nsmall",
        *(f"paper\nas in cell {number}" for number in (2, 3, 4)),
    ]


def a_dozen_curves():
    axes = {"methods": ["paper"], "sizes.fit": list(range(2, 14)), "seed": [0, 1]}
    return curves(outcomes(axes, [results(step / 10) for step in range(24)]))


def test_no_panel_cuts_its_curves():
    drawn = a_dozen_curves()
    largest = list(drawn.values())[-1]
    for axes in swing_against_kl(drawn).axes:
        assert axes.get_xlim()[0] == 0 and axes.get_xlim()[1] > largest["curve_kl"][-1]
        assert axes.get_ylim()[1] > largest["curve_swing_ci"][-1][1]


def test_the_figure_stops_growing_at_its_limit(monkeypatch):
    monkeypatch.setattr(plotting, "MAX_CURVES", 4)
    assert len(swing_against_kl(a_dozen_curves()).axes) == 1
