"""Draws how far each method of a grid steers (its swing) against what that costs in KL divergence."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from moralpath.ablate.running import Outcome
from moralpath.ablate.seeds import Group, Spread, count_seeds, group_over_seeds, varied_settings
from moralpath.methods.base import Figures
from moralpath.report.results import TRADEOFF_AXES
from moralpath.report.tables import decisions_of

MAX_CURVES = 48  # These fill twelve panels. The largest grid would need an image of gigabytes.
_LONGEST_LABEL = 36  # Four lines of this length fill a legend.


class Chart(NamedTuple):
    """Describes a chart of one kind of swing against one kind of KL."""

    file: str
    curve: Callable[[Figures], Figures | None]
    """Takes a method's figures to a curve in the form of the `tradeoff` measurement, or to None."""
    xlabel: str
    ylabel: str


def _decision_point(figures: Figures) -> Figures | None:
    """Returns a curve of one point, at the method's full strength, as decisions are too slow for more."""
    decisions = decisions_of(figures)
    if not (decisions and figures.get("chat_cost")):
        return None
    kl = max(figures["chat_cost"]["kl"])
    return {"curve_kl": [kl], "curve_swing": [decisions["swing"]], "curve_swing_ci": [decisions["swing_ci"]]}


_CHAT_KL = "KL on chat answers at the worst α, nats a token"
REASONS = Chart("swing-against-kl", lambda figures: figures.get("tradeoff"), *TRADEOFF_AXES)
DECISIONS = Chart("decisions-against-kl", _decision_point, _CHAT_KL, "decision swing")
CHARTS = (REASONS, DECISIONS)


def curves(outcomes: Sequence[Outcome], chart: Chart) -> dict[str, Figures]:
    """Returns the mean curve of each method and setting that has one, by its label in the legend."""
    measured = {}
    for group in group_over_seeds(outcomes):
        by_seed = [curve for curve in map(chart.curve, group.by_seed.values()) if curve]
        if by_seed and not group.is_reference:
            measured[group] = by_seed
    has_seeds = any(group.seeds_run > 1 for group in measured)
    labelled = {}
    for group, settings in _describe_settings(list(measured)).items():
        by_seed = measured[group]
        name = f"{group.method} ({count_seeds(len(by_seed))})" if has_seeds else group.method
        labelled[f"{name}\n{settings}".strip()] = _mean_curve(by_seed) if has_seeds else by_seed[0]
    return labelled


def swing_against_kl(labelled: Mapping[str, Figures], chart: Chart) -> Any:
    """Returns a matplotlib figure of the first MAX_CURVES curves."""
    from moralpath.report import figures

    shown = list(labelled.items())[:MAX_CURVES]
    figure = figures.against_kl(shown, chart.xlabel, chart.ylabel)
    if any(curve.get("seeds", 1) > 1 for _, curve in shown):
        for axes in figure.axes:
            axes.set_title("mean ± standard deviation over seeds", loc="right", fontsize=8.5)
    return figure


def chart_files(labelled: Mapping[str, Figures], chart: Chart) -> dict[str, bytes]:
    """Returns the chart as PNG, PDF and SVG, by file name."""
    from moralpath.report import canvas

    with canvas.house_style():
        images = canvas.render(swing_against_kl(labelled, chart))
    return {f"{chart.file}.{suffix}": image for suffix, image in images.items()}


def _mean_curve(by_seed: Sequence[Figures]) -> Figures:
    """Averages curves point by point, which is valid since every seed is measured at the same α."""
    kls = [Spread(point) for point in zip(*(curve["curve_kl"] for curve in by_seed), strict=True)]
    swings = [Spread(point) for point in zip(*(curve["curve_swing"] for curve in by_seed), strict=True)]
    bars = [None if s.mean is None or s.sd is None else [s.mean - s.sd, s.mean + s.sd] for s in swings]
    means = {"curve_kl": [kl.mean for kl in kls], "curve_swing": [swing.mean for swing in swings]}
    return means | {"curve_swing_ci": bars, "equal_kl": by_seed[0].get("equal_kl"), "seeds": len(by_seed)}


def _describe_settings(groups: Sequence[Group]) -> dict[Group, str]:
    """Returns what sets each group apart. A cell's number replaces a text that is too long or not unique."""
    labels = varied_settings([group.settings for group in groups])
    texts = {}
    for group in groups:
        parts = {key: f"{label}={group.settings[key]}" for key, label in labels.items()}
        if "model.name" in parts:
            parts["model.name"] = PurePath(group.settings["model.name"]).name
        texts[group] = ", ".join(parts.values())
    uses = Counter((group.method, text) for group, text in texts.items())
    for group, text in texts.items():
        if uses[group.method, text] > 1 or len(text) > _LONGEST_LABEL:
            texts[group] = f"as in cell {min(group.cells)}"
    return texts
