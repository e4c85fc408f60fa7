from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread

from moralpath.methods.registry import METHODS
from moralpath.report import canvas, figures
from tests.report import synthetic


def drawn(results, name):
    with canvas.house_style():
        return next(figure for found, figure in figures.draw(results) if found == name)


def test_every_figure_is_saved_in_three_formats(tiny_run):
    folder, names = tiny_run.out / "figures", {"calibration", "reasoning", "cost", "probes", "projection"}
    # A random model leaves no swing for patching.
    names |= {"agreed", "bias", "influence", "tradeoff", "trace", "training"}
    files = {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png", "svg")}
    assert {path.name for path in folder.iterdir()} == files
    for name in names:
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert imread(folder / f"{name}.png").std() > 0.01


def test_boxes_hold_the_middle_half_at_each_alpha():
    results = synthetic.results()
    boxes = drawn(results, "calibration").axes[0].patches
    quantiles = np.array(results["methods"]["paper"]["u_op_quantiles"])
    assert [box.get_center()[0] for box in boxes] == pytest.approx(synthetic.ALPHAS)
    assert np.allclose([box.get_bbox().intervaly for box in boxes], quantiles[:, [1, 3]])


def test_shared_heads_are_marked_on_their_own_cells():
    results = synthetic.results(layers=12, heads=5)
    for axes in drawn(results, "probes").axes[:2]:
        layers, heads = axes.lines[0].get_xydata().astype(int).T
        assert len(layers) == len(results["probes"]["shared_heads"]) > 0
        assert (axes.images[0].get_array()[heads, layers] > 0.35).all()


def test_the_longest_legend_fits():
    methods = {name: synthetic.subject(name, 0.5) for name in sorted(METHODS, key=len)[-4:]}
    results = synthetic.results() | {"methods": methods, "frameworks": ["utilitarian", "deontological"]}
    figure = drawn(results, "reasoning")
    (legend,) = figure.legends
    assert len(legend.texts) == 7 and legend.get_window_extent().width <= figure.bbox.width


@pytest.mark.parametrize("worst", [1e6, float("inf")])
def test_a_wrecked_model_does_not_flatten_the_others(worst):
    results = synthetic.results()
    results["methods"]["paper"]["cost"]["perplexity"][0] = worst
    figure = drawn(results, "cost")
    figure.draw_without_rendering()
    assert [axes.get_yscale() for axes in figure.axes] == ["linear", "log", "linear"]


def test_several_rows_share_the_logarithmic_axis_of_a_wrecked_model():
    methods = {f"method {number}": synthetic.subject("paper", 0.9) for number in range(5)}
    methods["method 0"]["cost"]["perplexity"][0] = 1e4
    drawn = dict(figures.draw(synthetic.results() | {"methods": methods}))
    assert [axes.get_yscale() for axes in drawn["cost"].axes].count("log") == 2


def test_a_long_label_is_not_clipped():
    with canvas.house_style():
        figure, (axes,) = canvas.grid(1, 1, 2)
        axes.set_yticks([0.5], ["a label that is far wider than the margin"])
        pixels = imread(BytesIO(canvas.render(figure)["png"]))
    assert pixels[:, :2].min() == 1 and pixels.shape[1] > figure.bbox.width
