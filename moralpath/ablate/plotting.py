"""Swing against KL, for a whole grid."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from moralpath.ablate.running import Outcome
from moralpath.ablate.series import Series, chosen, gather, has_seeds, short_name, varied
from moralpath.ablate.spread import Spread, counted, spread
from moralpath.methods.base import Figures
from moralpath.report.results import TRADEOFF_AXES
from moralpath.report.tables import decisions_of
from stores.files import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CURVES = 48  # Twelve panels. The largest grid would need an image of gigabytes.
_LONGEST_SETTINGS = 36  # Four such lines fill a legend.


class Chart(NamedTuple):
    """One kind of swing against one kind of KL."""

    file: str
    curve: Callable[[Figures], Figures | None]
    """From a method's figures, in the form of the `tradeoff` measurement; None if they lack it."""
    xlabel: str
    ylabel: str


def _decision_point(figures: Figures) -> Figures | None:
    """Decisions are too costly for a curve, so it has one point, at the method's full strength."""
    decisions, cost = decisions_of(figures), figures.get("chat_cost")
    if not (decisions and cost):
        return None
    return {
        "curve_kl": [max(cost["kl"])],
        "curve_swing": [decisions["swing"]],
        "curve_swing_ci": [decisions["swing_ci"]],
    }


REASONS = Chart("swing-against-kl", lambda figures: figures.get("tradeoff"), *TRADEOFF_AXES)
DECISIONS = Chart(
    "decisions-against-kl",
    _decision_point,
    "KL on chat answers at the worst α, nats a token",
    "decision swing",
)
CHARTS = (REASONS, DECISIONS)
CHART_FILES = [f"{chart.file}.{suffix}" for chart in CHARTS for suffix in ("png", "pdf")]


def curves(outcomes: Sequence[Outcome], chart: Chart) -> dict[str, Figures]:
    """The mean curve of each method and setting, by its label."""
    drawn = [series for series in gather(outcomes) if series.own and _measured(series, chart)]
    seeded = has_seeds(drawn)
    keys = [key for key in chosen(outcomes) if key != "seed"]
    keys = varied(keys, [series.settings(keys, None) for series in drawn])
    found = {}
    for series, settings in zip(drawn, _settings_shown(drawn, keys), strict=True):
        by_seed = _measured(series, chart)
        name = f"{series.method} ({counted(len(by_seed))})" if seeded else series.method
        found[f"{name}\n{settings}".strip()] = _averaged(by_seed) if seeded else by_seed[0]
    return found


def write_figure(drawn: Mapping[str, Figures], chart: Chart, out: Path) -> None:
    from moralpath.report import canvas

    with canvas.house_style():
        for suffix, data in canvas.render(swing_against_kl(drawn, chart)).items():
            write_file(out / f"{chart.file}.{suffix}", data)


def swing_against_kl(drawn: Mapping[str, Figures], chart: Chart) -> "Figure":
    from moralpath.report import figures

    shown = list(islice(drawn.items(), MAX_CURVES))
    figure = figures.against_kl(shown, chart.xlabel, chart.ylabel)
    for axes in figure.axes:
        if any(curve.get("seeds", 1) > 1 for _, curve in shown):
            axes.set_title("mean ± standard deviation over seeds", loc="right", fontsize=8.5)
    return figure


def _measured(series: Series, chart: Chart) -> list[Figures]:
    return [curve for figures in series.by_seed.values() if (curve := chart.curve(figures))]


def _averaged(by_seed: Sequence[Figures]) -> dict[str, Any]:
    """Point by point, since every seed is measured at the same α."""
    kl, swing = (
        [spread(point) for point in zip(*(curve[name] for curve in by_seed), strict=True)]
        for name in ("curve_kl", "curve_swing")
    )
    return {
        "curve_kl": [point.mean for point in kl],
        "curve_swing": [point.mean for point in swing],
        "curve_swing_ci": [_bar(point) for point in swing],
        "equal_kl": by_seed[0].get("equal_kl"),
        "seeds": len(by_seed),
    }


def _bar(point: Spread) -> list[float] | None:
    return None if point.mean is None or point.sd is None else [point.mean - point.sd, point.mean + point.sd]


def _settings_shown(drawn: Sequence[Series], keys: Sequence[str]) -> Iterator[str]:
    """A cell's number stands for settings that are too long or not unique."""
    described = [(series.method, _described(series, keys)) for series in drawn]
    uses = Counter(described)
    for series, (method, settings) in zip(drawn, described, strict=True):
        clear = uses[method, settings] == 1 and len(settings) <= _LONGEST_SETTINGS
        yield settings if clear else f"as in cell {min(series.cells)}"


def _described(series: Series, keys: Sequence[str]) -> str:
    return ", ".join(
        PurePath(value).name if key == "model.name" else f"{short_name(key)}={value}"
        for key, value in series.settings(keys, None).items()
    )
