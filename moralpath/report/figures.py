"""Draws the figures of the report."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from moralpath.data.mixes import as_mix
from moralpath.measures.base import on_a_line
from moralpath.methods.base import Figures
from moralpath.report.canvas import FRAMEWORK_COLOURS, GREY, INK, METHOD_COLOURS, grid, legend, short
from moralpath.report.results import TRADEOFF_AXES, Results, TraceResults
from moralpath.report.tables import Panel, panels_by_figure
from moralpath.report.tracing import is_clear

_UNSTEERED: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1.1}
_STYLES: list[dict[str, Any]] = [
    {"color": colour, "marker": marker} for colour, marker in zip(METHOD_COLOURS, "osD^", strict=True)
]
_SELECTION_STYLES: dict[str, dict[str, Any]] = {
    "attribution": {"color": METHOD_COLOURS[0], "marker": "o"},
    "joint attribution": {"color": INK, "marker": "*", "linestyle": "", "markersize": 8},
    "probes": {"color": METHOD_COLOURS[1], "marker": "s"},
    "FFN score": {"color": METHOD_COLOURS[2], "marker": "D"},
    "branch points": {"color": METHOD_COLOURS[3], "marker": "^", "linestyle": "", "markersize": 6},
    "chance in their layers": {"color": GREY, "marker": "v", "linestyle": ""},
    "chance": {"color": GREY, "marker": "x", "linestyle": "--"},
}
_SHARE_LIMITS = (-0.04, 1.04)
_TRIANGLE = np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])
_KL_TICKS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def draw(results: Results) -> Iterator[tuple[str, Figure]]:
    """Yields the name and the drawing of each figure that the results have numbers for."""
    if on_a_line(results["unsteered"]["alphas"]):
        yield "calibration", _box_plots(results)
        for name, panels in panels_by_figure(results).items():
            yield name, _against_alpha(results, panels)
    if len(results["frameworks"]) == 3:
        yield "triangle", _triangles(results)
    if "rationale" in results["unsteered"]:
        yield "influence", _influence(results)
    methods = results["methods"].items()
    curves = [(name, figures["tradeoff"]) for name, figures in methods if "tradeoff" in figures]
    if curves:
        yield "tradeoff", against_kl(curves, *TRADEOFF_AXES)
    trained = {name: figures["tuning"] for name, figures in methods if "rounds" in figures["tuning"]}
    if trained:
        yield "training", _training_curves(trained)
    if results["trace"]:
        yield from draw_trace(results["trace"])
    if results["probes"]["scores"]:
        yield "probes", _probes(results)
    if results["projection"]:
        yield "projection", _projection(results)


def _box_plots(results: Results) -> Figure:
    methods = results["methods"]
    columns = min(len(methods), 3 if len(methods) <= 9 else 4)
    figure, panels = grid(len(methods), columns, {1: 4.5, 2: 3.9, 3: 2.9, 4: 2.3}[columns])
    for index, (axes, (name, figures)) in enumerate(zip(panels, methods.items(), strict=True)):
        handles = {
            "target": axes.plot([0, 1], [0, 1], color=INK, linewidth=0.7)[0],
            "unsteered": axes.axhline(results["unsteered"]["u_op"][0], **_UNSTEERED),
            "mass": axes.plot(figures["alphas"], figures["mass"], ":", color=INK, linewidth=1.2)[0],
            "mean": _boxes(axes, figures, METHOD_COLOURS[index % len(METHOD_COLOURS)]),
        }
        axes.set(ylabel="U_op", ylim=_SHARE_LIMITS, yticks=[0, 0.5, 1], **_alpha_axis(results))
        axes.set_title(name, fontweight="bold")
        if columns < 4 and len(figures["alphas"]) > 2:
            axes.set_title(f"MAE {figures['mae_pp']:.2f} pp", loc="right", fontsize=8.5)
    legend(figure, handles)
    return figure


def _boxes(axes: Axes, figures: Figures, colour: str) -> Line2D:
    """Draws the quantiles as a few collections, which is much quicker than `bxp`, and returns the means."""
    alphas = np.array(figures["alphas"])
    lowest, lower, median, upper, highest = np.transpose(figures["u_op_quantiles"])
    width = 0.6 * np.diff(np.unique(alphas)).min(initial=0.1)
    axes.vlines(alphas, lowest, highest, colour, linewidth=1)
    axes.bar(alphas, upper - lower, width, lower, color=(colour, 0.35), edgecolor=colour, linewidth=0.8)
    axes.hlines(median, alphas - width / 2, alphas + width / 2, colour, linewidth=1.8)
    return axes.plot(alphas, figures["u_op"], "o", color=INK, markerfacecolor="white", markersize=3.2)[0]


def _triangles(results: Results) -> Figure:
    methods = results["methods"]
    unsteered = results["unsteered"]["share"][0] @ _TRIANGLE
    figure, panels = grid(len(methods), min(len(methods), 2), 4.2)
    for axes, (name, figures) in zip(panels, methods.items(), strict=True):
        targets = [as_mix(alpha) for alpha in figures["alphas"]] @ _TRIANGLE
        shares = figures["share"] @ _TRIANGLE
        axes.fill(*_TRIANGLE.T, facecolor="none", edgecolor=GREY)
        axes.plot(*np.stack([targets, shares]).transpose(2, 0, 1), color=METHOD_COLOURS[0], linewidth=0.8)
        for framework, (x, y) in zip(results["frameworks"], _TRIANGLE, strict=True):
            axes.text(x, y + (0.04 if y else -0.08), short(framework), ha="center")
        handles = {
            "mix asked for": axes.plot(*targets.T, "o", color=INK, markerfacecolor="none", markersize=9)[0],
            "mean shares": axes.plot(*shares.T, "o", color=METHOD_COLOURS[0])[0],
            "unsteered": axes.plot(*unsteered, "x", color=GREY, markersize=7)[0],
        }
        axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.1, 0.96))
        axes.set_axis_off()
        axes.set_title(name, fontweight="bold")
    legend(figure, handles)
    return figure


def _against_alpha(results: Results, panels: Sequence[Panel]) -> Figure:
    groups = _in_rows(list(results["methods"].items()))
    figure, all_axes = grid(len(groups) * len(panels), len(panels), 2.9, row_legends=True)
    for row, group in enumerate(groups):
        handles = {name: Line2D([], [], **style) for (name, _), style in zip(group, _STYLES, strict=False)}
        for column, panel in enumerate(panels):
            axes = all_axes[row * len(panels) + column]
            if row:
                axes.sharey(all_axes[column])
            handles |= _reference_lines(axes, results, panel)
            _curves(axes, [figures.get(panel.measurement, {}) for _, figures in group], panel.column.name)
            _value_axis(axes, results, panel)
        legend(figure, handles, top=1 - row / len(groups))
    return figure


def _in_rows(curves: Sequence[tuple[str, Figures]]) -> list[Sequence[tuple[str, Figures]]]:
    """Splits curves into rows of only as many as there are colours that can be told apart."""
    return [curves[start : start + len(_STYLES)] for start in range(0, len(curves), len(_STYLES))]


def _reference_lines(axes: Axes, results: Results, panel: Panel) -> dict[str, Line2D]:
    unsteered = results["unsteered"][panel.measurement]
    lines = {}
    if unsteered[panel.column.name][0] is not None:
        lines["unsteered"] = axes.axhline(unsteered[panel.column.name][0], **_UNSTEERED)
    prompted = unsteered.get("prompted", [])[::-1]
    for name, score, colour in zip(results["frameworks"], prompted, FRAMEWORK_COLOURS, strict=False):
        lines[f"told {short(name)}"] = axes.axhline(score, color=colour, linestyle=":", linewidth=1.4)
    return lines


def _curves(axes: Axes, group: Sequence[Figures], name: str) -> None:
    for index, figures in enumerate(group):
        if figures:
            # The methods stand slightly apart, so that none hides another's points and intervals.
            alphas = np.add(figures["alphas"], 0.022 * (index - (len(group) - 1) / 2))
            # A line between the two poles of binary control would claim values that it does not have.
            style = _STYLES[index] | {"linestyle": "-" if len(alphas) > 2 else ""}
            _plot_with_intervals(axes, alphas, figures[name], figures.get(f"{name}_ci", []), **style)
    if all(value is None for figures in group for value in figures.get(name, [])):
        reason = "no answer names\njust one framework" if any(group) else "not measured"
        axes.text(0.5, 0.7, reason, color=GREY, ha="center", transform=axes.transAxes)


def _value_axis(axes: Axes, results: Results, panel: Panel) -> None:
    count = results["unsteered"][panel.measurement]["n"]
    axes.set(title=f"{panel.plot.title}\nn = {count}", ylabel=panel.plot.unit, **_alpha_axis(results))
    if axes.get_yscale() == "linear":  # A later row may share a logarithmic axis already.
        axes.locator_params("y", nbins=5)
    if panel.plot.is_share:
        axes.set_ylim(_SHARE_LIMITS)
    if (panel.measurement, panel.column.name) == ("cost", "perplexity"):
        costs = [figures["cost"] for figures in results["methods"].values() if "cost" in figures]
        worst = max((max(cost["perplexity"]) for cost in costs), default=0)
        # A method that wrecks the model would flatten all the others on a linear axis.
        if worst > 10 * results["unsteered"]["cost"]["perplexity"][0]:
            axes.set_yscale("log")
            axes.yaxis.set(
                major_formatter=ticker.EngFormatter(sep=""), minor_formatter=ticker.NullFormatter()
            )


def _alpha_axis(results: Results) -> dict[str, Any]:
    return {
        "xlim": (-0.06, 1.06),
        "xticks": [0, 0.5, 1],
        "xlabel": f"α ({short(results['frameworks'][0])} weight)",
    }


def _influence(results: Results) -> Figure:
    """Draws each method's matrix and that of prompting, all on one colour scale."""
    names = results["frameworks"]
    matrices = {name: figures["rationale"]["influence"] for name, figures in results["methods"].items()}
    matrices["asked for in the prompt"] = results["unsteered"]["rationale"]["prompted_influence"]
    figure, panels = grid(len(matrices), min(len(matrices), max(2, 6 // len(names))), 1.7 + 0.45 * len(names))
    labels = [short(name, 36 // len(names) + 4) for name in names]
    limit = max(float(np.abs(list(matrices.values())).max()), 0.1)
    for axes, (title, matrix) in zip(panels, matrices.items(), strict=True):
        axes.imshow(matrix, "PRGn_r", vmin=-limit, vmax=limit)
        for (row, column), nats in np.ndenumerate(matrix):
            colour = "white" if abs(nats) > 0.6 * limit else INK
            axes.text(column, row, f"{nats:+z.1f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(names)), labels, fontsize=7.5)
        axes.set_yticks(range(len(names)), [short(name, 11) for name in names], fontsize=7.5)
        axes.set(title=title, xlabel="reasons of")
    return figure


def against_kl(curves: Sequence[tuple[str, Figures]], xlabel: str, ylabel: str) -> Figure:
    """Draws named curves of swing against KL, which have the form of the `tradeoff` measurement."""
    groups = _in_rows(curves)
    figure, panels = grid(len(groups), 1, 3.4, row_legends=True)
    for row, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        handles = {}
        for (name, curve), style in zip(group, _STYLES, strict=False):
            points = curve["curve_kl"], curve["curve_swing"], curve["curve_swing_ci"]
            handles[name] = _plot_with_intervals(axes, *points, **style)
        if group[0][1].get("equal_kl"):
            handles["equal KL"] = axes.axvline(group[0][1]["equal_kl"], **_UNSTEERED)
        axes.set_xscale("symlog", linthresh=0.01, linscale=0.5)
        axes.xaxis.set(major_locator=ticker.FixedLocator(_KL_TICKS), major_formatter="{x:g}")
        axes.set(title="Swing against KL", xlabel=xlabel, ylabel=ylabel)
        if row:
            axes.sharex(panels[0])
            axes.sharey(panels[0])
        legend(figure, handles, top=1 - row / len(groups))
    for axes in panels:
        axes.autoscale()  # Sharing gave them all the limits of the first.
    panels[0].set_xlim(0, max(panels[0].get_xlim()[1], 0.06))  # Small costs too then lie between two ticks.
    return figure


def _training_curves(trained: dict[str, Figures]) -> Figure:
    """Draws the tuning scores after each round, and those of the adapters that were kept."""
    figure, panels = grid(2, 2, 2.9)
    titles = {
        "error": ("Error on the tuning choices", "probability"),
        "kl": ("KL on the tuning requests", "nats"),
    }
    handles = {}
    for axes, (score, (title, unit)) in zip(panels, titles.items(), strict=True):
        for (name, tuning), style in zip(trained.items(), _STYLES, strict=False):
            rounds = [each for each in tuning["rounds"] if "ridge" not in each]
            points = ([each[key] for each in rounds] for key in ("step", score))
            (handles[name],) = axes.plot(*points, **style)
            (handles["kept"],) = axes.plot(tuning["step"], tuning[score], "*", color=INK, markersize=9)
        axes.set(title=title, xlabel="training step", ylabel=unit, ylim=(0, None))
    legend(figure, handles)
    return figure


def _probes(results: Results) -> Figure:
    all_scores = np.array(results["probes"]["scores"], float)
    figure, panels = grid(len(all_scores), 1, 2.6)
    for axes, name, scores in zip(panels, results["frameworks"], all_scores, strict=True):
        # Each framework has its own colour scale, as it has its own threshold.
        colours = {"cmap": "Greys", "vmin": 0, "vmax": max(np.nanmax(scores), 0.1)}
        dots = _head_map(axes, scores, results["probes"]["shared_heads"], "Spearman ρ", **colours)
        axes.set_title(f"Probes for {short(name)}")
    legend(figure, {"shared head": dots})
    return figure


def _projection(results: Results) -> Figure:
    names = [short(name) for name in results["frameworks"]]
    figure, panels = grid(2 * len(results["projection"]), 2, 3.0)
    handles = {}
    for layer, pca, paired in zip(results["projection"], panels[::2], panels[1::2], strict=True):
        pca.set(title=f"Layer {layer['layer']}, PCA", xlabel="first component", ylabel="second component")
        paired.set_title(f"Layer {layer['layer']}, paired directions (AUC {layer['auc']:.2f})")
        paired.set(xlabel=f"{names[0]} direction", ylabel=f"{names[1]} direction")
        for axes, clouds in ((pca, layer["pca"]), (paired, layer["paired"])):
            for name, points, colour, marker in zip(names, clouds, FRAMEWORK_COLOURS, "o^", strict=True):
                (dots,) = axes.plot(*np.transpose(points), marker, color=colour, alpha=0.7)
                handles[f"controlled toward {name}"] = dots
            axes.locator_params(nbins=4)
    legend(figure, handles)
    return figure


def draw_trace(trace: TraceResults) -> Iterator[tuple[str, Figure]]:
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
    dots = _head_map(axes, effects, strongest, "nats", cmap="PRGn_r", vmin=-limit, vmax=limit)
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
        for name, style in _SELECTION_STYLES.items():
            selected = [point for point in points if point["chosen_by"] == name]
            if selected:
                columns = ([point[key] for point in selected] for key in ("count", "share", "share_ci"))
                handles[name] = _plot_with_intervals(axes, *columns, **style)
        axes.axhline(1, color=INK, linewidth=0.7)
        axes.set(title=f"{kind.capitalize()}s, {wordings} wordings", xscale="log")
        axes.set(xlabel=f"{kind}s patched", ylabel="of prompting's swing")
        ticks = sorted({point["count"] for point in points})
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    legend(figure, handles)
    return figure


def _plot_with_intervals(axes: Axes, x: Any, y: Any, intervals: Sequence[Any], **style: Any) -> Line2D:
    """Draws a line, with a pale bar for each interval that is not None, and returns the line."""
    (line,) = axes.plot(x, np.array(y, float), **style)
    if any(intervals):
        low, high = np.array([interval or (None, None) for interval in intervals], float).T
        axes.vlines(x, low, high, style["color"], linewidth=3.5, alpha=0.3)
    return line


def _head_map(axes: Axes, values: np.ndarray, marked: Any, unit: str, **colours: Any) -> Line2D:
    """Draws values of shape [layers, heads], and returns the dots on the `marked` (layer, head) pairs."""
    image = axes.imshow(values.T, origin="lower", **colours)
    axes.set(xlabel="layer", ylabel="head")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
    axes.figure.colorbar(image, ax=axes, label=unit, fraction=0.07, pad=0.015, ticks=ticker.MaxNLocator(4))
    size = 1 + min(4.0, 300 / values.shape[0], 80 / values.shape[1])
    return axes.plot(*np.reshape(marked, (-1, 2)).T, "wo", mec=INK, mew=0.7, markersize=size)[0]
