"""The figures of a trace."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from moralpath.report.canvas import GREY, INK, METHOD_COLOURS, grid, legend
from moralpath.report.results import TraceResults
from moralpath.report.tracing import is_clear

_LOOKS: dict[str, dict[str, Any]] = {
    "attribution": {"color": METHOD_COLOURS[0], "marker": "o"},
    "joint attribution": {"color": INK, "marker": "*", "linestyle": "", "markersize": 8},
    "probes": {"color": METHOD_COLOURS[1], "marker": "s"},
    "FFN score": {"color": METHOD_COLOURS[2], "marker": "D"},
    "branch points": {"color": METHOD_COLOURS[3], "marker": "^", "linestyle": "", "markersize": 6},
    "chance in their layers": {"color": GREY, "marker": "v", "linestyle": ""},
    "chance": {"color": GREY, "marker": "x", "linestyle": "--"},
}


def draw(trace: TraceResults) -> Iterator[tuple[str, Figure]]:
    yield "trace", head_map(trace)
    if clear := {wordings: own for wordings, own in trace["patching"].items() if is_clear(own)}:
        yield "patching", recovery_curves(clear)


def head_map(trace: TraceResults) -> Figure:
    effects = np.array(trace["head_effects"])
    figure, (axes,) = grid(1, 1, 3.2)
    reach = max(abs(effects).max(), 1e-6)
    image = axes.imshow(
        effects.T, "PRGn_r", origin="lower", aspect="auto", interpolation="none", vmin=-reach, vmax=reach
    )
    places = np.transpose([(head["layer"], head["index"]) for head in trace["words"]])
    (marks,) = axes.plot(*places, "o", color="white", markeredgecolor=INK, markeredgewidth=0.7)
    axes.set(title="Each head's effect on the stance", xlabel="layer", ylabel="head")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True))
    figure.colorbar(image, ax=axes, label="nats", fraction=0.07, pad=0.015, ticks=MaxNLocator(4))
    legend(figure, {f"the top {len(trace['words'])}": marks})
    return figure


def recovery_curves(patching: dict[str, Any]) -> Figure:
    """A row for heads and one for units, and a column for each set of wordings."""
    kinds = dict.fromkeys(point["kind"] for own in patching.values() for point in own["curves"])
    shown = [(kind, wordings) for kind in kinds for wordings in patching]
    figure, panels = grid(len(shown), len(patching), 2.8)
    handles: dict[str, Any] = {}
    for axes, (kind, wordings) in zip(panels, shown, strict=True):
        points = [point for point in patching[wordings]["curves"] if point["kind"] == kind and point["count"]]
        handles |= _curves(axes, points)
        axes.set(
            title=f"{kind.capitalize()}s, {wordings} wordings",
            xlabel=f"{kind}s patched",
            ylabel="of prompting's swing",
        )
    legend(figure, handles)
    return figure


def _curves(axes: Axes, points: Sequence[dict[str, Any]]) -> dict[str, Any]:
    handles = {}
    for chosen_by, look in _LOOKS.items():
        if own := [point for point in points if point["chosen_by"] == chosen_by]:
            counts = [point["count"] for point in own]
            handles[chosen_by] = axes.plot(counts, [point["share"] for point in own], **look)[0]
            if own[0]["share_ci"]:
                low, high = np.transpose([point["share_ci"] for point in own])
                axes.vlines(counts, low, high, look["color"], linewidth=3.5, alpha=0.3)
    axes.axhline(1, color=INK, linewidth=0.7)
    axes.set_xscale("log")
    ticks = sorted({point["count"] for point in points})
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return handles
