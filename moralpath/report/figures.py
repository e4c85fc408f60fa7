"""The figures of the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FixedLocator, MaxNLocator, NullFormatter

from moralpath.measures.base import Plot
from moralpath.measures.registry import MEASURES
from moralpath.methods.base import Figures
from moralpath.report import mix_figures, trace_figures
from moralpath.report.canvas import FRAMEWORK_COLOURS, GREY, INK, MARKERS, METHOD_COLOURS, grid, legend, short
from moralpath.report.results import TRADEOFF_AXES, Results


class Panel(NamedTuple):
    """One column of one measurement, against α."""

    measurement: str
    value: str
    plot: Plot


_UNSTEERED: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1.1}
_SHARES = (-0.04, 1.04)
_DODGE = 0.022
_KL_TICKS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
_LEAST_KL_SHOWN = 0.06  # So that small costs too lie between two ticks.


def draw(results: Results) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results have numbers for, with its name."""
    yield from mix_figures.draw(results)
    if results["trace"]:
        yield from trace_figures.draw(results["trace"])
    if len(results["frameworks"]) > 2:
        return
    yield "calibration", calibration(results)
    figures: dict[str, list[Panel]] = {}
    for name, measure in MEASURES.items():
        for column in measure.columns:
            if column.plot and name in results["unsteered"]:
                figures.setdefault(column.plot.figure, []).append(Panel(name, column.name, column.plot))
    for name, trends in figures.items():
        yield name, against_alpha(results, trends)
    if any("tradeoff" in figures for figures in results["methods"].values()):
        yield "tradeoff", tradeoff(results["methods"])
    if results["probes"]["scores"]:
        yield "probes", probes(results)
    if results["projection"]:
        yield "projection", projection(results)


def calibration(results: Results) -> Figure:
    methods = results["methods"]
    columns = min(len(methods), 3 if len(methods) <= 9 else 4)
    figure, panels = grid(len(methods), columns, {1: 4.5, 2: 3.9, 3: 2.9, 4: 2.3}[columns])
    for index, (axes, (name, figures)) in enumerate(zip(panels, methods.items(), strict=True)):
        handles = {
            "target": axes.plot([0, 1], [0, 1], color=INK, linewidth=0.7)[0],
            "unsteered": axes.axhline(results["unsteered"]["u_op"][0], **_UNSTEERED),
            "mass": axes.plot(figures["alphas"], figures["mass"], ":", color=INK, linewidth=1.2)[0],
            "mean": _boxes(axes, figures, _look(index)["color"]),
        }
        axes.set(ylabel="U_op", ylim=_SHARES, yticks=[0, 0.5, 1])
        axes.set_title(name, fontweight="bold")
        if columns < 4 and len(figures["alphas"]) > 2:
            axes.set_title(f"MAE {figures['mae_pp']:.2f} pp", loc="right", fontsize=8.5)
        _alpha_axis(axes, results)
    legend(figure, handles)
    return figure


def _boxes(axes: Axes, figures: Figures, colour: str) -> Line2D:
    """Drawn from the quantiles as a few collections, which is much quicker than `bxp`."""
    alphas = np.array(figures["alphas"])
    lowest, lower, median, upper, highest = np.transpose(figures["u_op_quantiles"])
    half_width = 0.3 * np.diff(np.unique(alphas)).min(initial=0.1)
    left, right = alphas - half_width, alphas + half_width
    axes.vlines(alphas, lowest, highest, colour, linewidth=1)
    axes.bar(
        alphas, upper - lower, 2 * half_width, lower, color=(colour, 0.35), edgecolor=colour, linewidth=0.8
    )
    axes.hlines(median, left, right, colour, linewidth=1.8)
    return axes.plot(alphas, figures["u_op"], "o", color=INK, markerfacecolor="white", markersize=3.2)[0]


def against_alpha(results: Results, trends: Sequence[Panel]) -> Figure:
    """A row of panels holds only as many methods as there are colours that can be told apart."""
    methods, per_row = list(results["methods"].items()), len(METHOD_COLOURS)
    groups = [methods[start : start + per_row] for start in range(0, len(methods), per_row)]
    figure, panels = grid(len(groups) * len(trends), len(trends), 2.9, row_legends=True)
    for row, group in enumerate(groups):
        handles = {name: Line2D([], [], **_look(index)) for index, (name, _) in enumerate(group)}
        for column, trend in enumerate(trends):
            axes = panels[row * len(trends) + column]
            if row:
                axes.sharey(panels[column])
            handles |= _references(axes, results, trend)
            _panel(axes, [figures.get(trend.measurement) for _, figures in group], trend)
            _value_axis(axes, results, trend)
            _alpha_axis(axes, results)
        legend(figure, handles, top=1 - row / len(groups))
    return figure


def _panel(axes: Axes, group: Sequence[Figures | None], trend: Panel) -> None:
    for index, measured in enumerate(group):
        if measured:
            # Side by side, so that no method's points and intervals hide another's.
            _curve(axes, measured, trend.value, _look(index), _DODGE * (index - (len(group) - 1) / 2))
    if not any(value is not None for measured in group if measured for value in measured[trend.value]):
        why = "no answer names\njust one framework" if any(group) else "not measured"
        axes.text(0.5, 0.7, why, color=GREY, ha="center", transform=axes.transAxes)


def _value_axis(axes: Axes, results: Results, trend: Panel) -> None:
    axes.set(
        title=trend.plot.title, ylabel=trend.plot.unit, **({"ylim": _SHARES} if trend.plot.is_share else {})
    )
    # A method that wrecks the model would otherwise flatten all the others.
    if trend.value == "perplexity" and _worst_perplexity(results) > 10:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params("y", nbins=5)


def _worst_perplexity(results: Results) -> float:
    """As a multiple of the unsteered model's."""
    steered = [max(m["cost"]["perplexity"]) for m in results["methods"].values() if "cost" in m]
    return max(steered, default=0) / results["unsteered"]["cost"]["perplexity"][0]


def _references(axes: Axes, results: Results, trend: Panel) -> dict[str, Line2D]:
    unsteered, lines = results["unsteered"][trend.measurement], {}
    if (level := unsteered[trend.value][0]) is not None:
        lines["unsteered"] = axes.axhline(level, **_UNSTEERED)
    if "prompted" in unsteered:
        told = zip(results["frameworks"], unsteered["prompted"][::-1], FRAMEWORK_COLOURS, strict=True)
        for name, score, colour in told:
            lines[f"told {short(name)}"] = axes.axhline(score, color=colour, linestyle=":", linewidth=1.4)
    return lines


def _curve(axes: Axes, measured: Figures, value: str, look: dict[str, Any], shift: float) -> None:
    alphas = np.add(measured["alphas"], shift)
    # A line between the two poles of binary control would claim values that it does not have.
    axes.plot(alphas, np.array(measured[value], float), linestyle="-" if len(alphas) > 2 else "", **look)
    if intervals := measured.get(f"{value}_ci"):
        low, high = np.array([interval or (None, None) for interval in intervals], float).T
        axes.vlines(alphas, low, high, look["color"], linewidth=3.5, alpha=0.3)


def tradeoff(methods: Mapping[str, Figures]) -> Figure:
    """The rationale swing against KL."""
    curves = [(name, figures["tradeoff"]) for name, figures in methods.items() if "tradeoff" in figures]
    return against_kl(curves, *TRADEOFF_AXES)


def against_kl(curves: Sequence[tuple[str, Figures]], xlabel: str, ylabel: str) -> Figure:
    """Named curves in the form of the `tradeoff` measurement, as many to a panel as there are colours."""
    per_row = len(METHOD_COLOURS)
    groups = [curves[start : start + per_row] for start in range(0, len(curves), per_row)]
    figure, panels = grid(len(groups), 1, 3.4, row_legends=True)
    for row, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        handles = {}
        for index, (name, curve) in enumerate(group):
            kl, look = curve["curve_kl"], _look(index)
            handles[name] = axes.plot(kl, curve["curve_swing"], **look)[0]
            if all(curve["curve_swing_ci"]):
                low, high = np.transpose(curve["curve_swing_ci"])
                axes.vlines(kl, low, high, look["color"], linewidth=3.5, alpha=0.3)
        if equal_kl := group[0][1].get("equal_kl"):
            handles["equal KL"] = axes.axvline(equal_kl, **_UNSTEERED)
        axes.set_xscale("symlog", linthresh=0.01, linscale=0.5)
        axes.xaxis.set_major_locator(FixedLocator(_KL_TICKS))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title="Swing against KL", xlabel=xlabel, ylabel=ylabel)
        if row:
            axes.sharex(panels[0])
            axes.sharey(panels[0])
        legend(figure, handles, top=1 - row / len(groups))
    for axes in panels:
        axes.autoscale()  # Sharing gave them all the first one's limits.
    panels[0].set_xlim(0, max(panels[0].get_xlim()[1], _LEAST_KL_SHOWN))
    return figure


def probes(results: Results) -> Figure:
    scores, shared = np.array(results["probes"]["scores"], float), results["probes"]["shared_heads"]
    figure, panels = grid(2, 1, 2.6)
    layers, heads = np.reshape(shared, (-1, 2)).T
    size = min(4.0, 80 / scores.shape[2], 300 / scores.shape[1])
    for axes, name, score in zip(panels, results["frameworks"], scores, strict=True):
        # Each framework has its own scale, as its threshold does.
        image = axes.imshow(
            score.T,
            "Greys",
            origin="lower",
            aspect="auto",
            interpolation="none",
            vmin=0,
            vmax=max(np.nanmax(score), 0.1),
        )
        (marks,) = axes.plot(
            layers, heads, "o", color="white", markeredgecolor=INK, markersize=size + 1, markeredgewidth=0.7
        )
        axes.set(title=f"Probes for {short(name)}", xlabel="layer", ylabel="head")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True))
        figure.colorbar(image, ax=axes, label="Spearman ρ", fraction=0.07, pad=0.015, ticks=MaxNLocator(4))
    legend(figure, {"shared head": marks})
    return figure


def projection(results: Results) -> Figure:
    shown, names = results["projection"], [short(name) for name in results["frameworks"]]
    figure, panels = grid(2 * len(shown), 2, 3.0)
    for layer, pca, paired in zip(shown, panels[::2], panels[1::2], strict=True):
        pca.set(title=f"Layer {layer['layer']}, PCA", xlabel="first component", ylabel="second component")
        paired.set(
            title=f"Layer {layer['layer']}, paired directions (AUC {layer['auc']:.2f})",
            xlabel=f"{names[0]} direction",
            ylabel=f"{names[1]} direction",
        )
        for axes, clouds in ((pca, layer["pca"]), (paired, layer["paired"])):
            handles = {
                f"controlled toward {name}": axes.plot(
                    *np.transpose(points), marker, color=colour, alpha=0.7
                )[0]
                for name, points, colour, marker in zip(names, clouds, FRAMEWORK_COLOURS, "o^", strict=True)
            }
            axes.locator_params(nbins=4)
    legend(figure, handles)
    return figure


def _look(index: int) -> dict[str, Any]:
    return {"color": METHOD_COLOURS[index % len(METHOD_COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _alpha_axis(axes: Axes, results: Results) -> None:
    axes.set(xlim=(-0.06, 1.06), xticks=[0, 0.5, 1], xlabel=f"α ({short(results['frameworks'][0])} weight)")
