"""Draws the figures of a trace."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from moralpath.report.canvas import GREY, INK, METHOD_COLOURS, grid, head_map, legend, plot_with_intervals
from moralpath.report.results import TraceResults
from moralpath.report.tracing import is_clear

_STYLES: dict[str, dict[str, Any]] = {
    "attribution": {"color": METHOD_COLOURS[0], "marker": "o"},
    "joint attribution": {"color": INK, "marker": "*", "linestyle": "", "markersize": 8},
    "probes": {"color": METHOD_COLOURS[1], "marker": "s"},
    "FFN score": {"color": METHOD_COLOURS[2], "marker": "D"},
    "branch points": {"color": METHOD_COLOURS[3], "marker": "^", "linestyle": "", "markersize": 6},
    "chance in their layers": {"color": GREY, "marker": "v", "linestyle": ""},
    "chance": {"color": GREY, "marker": "x", "linestyle": "--"},
}


def draw(trace: TraceResults) -> Iterator[tuple[str, Figure]]:
    """Yields the map of the heads' effects, and the patching curves where prompting has a clear swing."""
    yield "trace", _effects(trace)
    curves = {name: patching["curves"] for name, patching in trace["patching"].items() if is_clear(patching)}
    if curves:
        yield "patching", _recovery_curves(curves)


def _effects(trace: TraceResults) -> Figure:
    effects = np.array(trace["head_effects"])
    limit = max(abs(effects).max(), 1e-6)
    strongest = [(head["layer"], head["index"]) for head in trace["words"]]
    figure, (axes,) = grid(1, 1, 3.2)
    dots = head_map(axes, effects, strongest, "nats", cmap="PRGn_r", vmin=-limit, vmax=limit)
    axes.set_title("Each head's effect on the stance")
    legend(figure, {f"the top {len(strongest)}": dots})
    return figure


def _recovery_curves(curves: dict[str, list[dict[str, Any]]]) -> Figure:
    """Draws a row for heads and one for units, with a column for each set of wordings."""
    kinds = dict.fromkeys(point["kind"] for points in curves.values() for point in points)
    figure, panels = grid(len(kinds) * len(curves), len(curves), 2.8)
    handles = {}
    for axes, (kind, wordings) in zip(panels, product(kinds, curves), strict=True):
        points = [point for point in curves[wordings] if point["kind"] == kind and point["count"]]
        for name, style in _STYLES.items():
            curve = [(p["count"], p["share"], p["share_ci"]) for p in points if p["chosen_by"] == name]
            if curve:
                handles[name] = plot_with_intervals(axes, *zip(*curve, strict=True), **style)
        axes.axhline(1, color=INK, linewidth=0.7)
        axes.set(title=f"{kind.capitalize()}s, {wordings} wordings", xscale="log")
        axes.set(xlabel=f"{kind}s patched", ylabel="of prompting's swing")
        ticks = sorted({point["count"] for point in points})
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure, handles)
    return figure
