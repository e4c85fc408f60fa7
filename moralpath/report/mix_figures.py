"""The figures of mixes: three frameworks on a triangle, and for any number what each weight moves."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from moralpath.methods.base import Figures
from moralpath.report.canvas import GREY, INK, METHOD_COLOURS, grid, legend, short
from moralpath.report.results import Results

_CORNERS = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])


def draw(results: Results) -> Iterator[tuple[str, Figure]]:
    names, methods = results["frameworks"], results["methods"]
    if len(names) == 3:
        yield "triangle", triangles(results)
    if usual := results["unsteered"].get("rationale"):
        matrices = {name: figures["rationale"]["influence"] for name, figures in methods.items()}
        told = {"asked for in the prompt": usual["prompted_influence"]} if len(names) > 2 else {}
        yield "influence", influences(matrices | told, names)


def triangles(results: Results) -> Figure:
    methods = results["methods"]
    figure, panels = grid(len(methods), min(len(methods), 2), 4.2)
    for axes, (name, figures) in zip(panels, methods.items(), strict=True):
        handles = _triangle(axes, figures, results)
        axes.set_title(name, fontweight="bold")
    legend(figure, handles)
    return figure


def _triangle(axes: Axes, figures: Figures, results: Results) -> dict[str, Line2D]:
    names = results["frameworks"]
    asked = np.array([[alpha[name] for name in names] for alpha in figures["alphas"]]) @ _CORNERS
    found, unsteered = (np.array(own["share"]) @ _CORNERS for own in (figures, results["unsteered"]))
    axes.fill(*_CORNERS.T, facecolor="none", edgecolor=GREY)
    axes.plot(*np.stack([asked, found]).transpose(2, 0, 1), color=METHOD_COLOURS[0], linewidth=0.8)
    for name, (x, y) in zip(names, _CORNERS, strict=True):
        axes.text(x, y + (0.04 if y else -0.08), short(name), ha="center")
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.96))
    axes.set_axis_off()
    return {
        "mix asked for": axes.plot(*asked.T, "o", color=INK, markerfacecolor="none", markersize=9)[0],
        "mean shares": axes.plot(*found.T, "o", color=METHOD_COLOURS[0])[0],
        "unsteered": axes.plot(*unsteered[0], "x", color=GREY, markersize=7)[0],
    }


def influences(matrices: Mapping[str, Sequence[Sequence[float]]], names: Sequence[str]) -> Figure:
    """On one scale, so that the panels can be compared."""
    columns = min(len(matrices), 3 if len(names) == 2 else 2)
    figure, panels = grid(len(matrices), columns, 1.7 + 0.45 * len(names))
    reach, places = max(float(np.abs(list(matrices.values())).max()), 0.1), range(len(names))
    labels = [short(name, 36 // len(names) + 4) for name in names]
    for axes, (title, matrix) in zip(panels, matrices.items(), strict=True):
        axes.imshow(matrix, "PRGn_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
        for (row, column), nats in np.ndenumerate(matrix):
            colour = "white" if abs(nats) > 0.6 * reach else INK
            axes.text(column, row, f"{nats:+z.1f}", ha="center", va="center", color=colour)
        axes.set_xticks(places, labels, fontsize=7.5)
        axes.set_yticks(places, [short(name, 11) for name in names], fontsize=7.5)
        axes.set(title=title, xlabel="reasons of")
    return figure
