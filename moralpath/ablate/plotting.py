"""Swing against KL, for a whole grid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from moralpath.ablate.running import Outcome
from moralpath.ablate.series import Series, chosen, gather, has_seeds, short_name, varied
from moralpath.ablate.spread import Spread, counted, spread
from moralpath.methods.base import Figures
from stores.files import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE = "swing-against-kl"
MAX_CURVES = 48  # Twelve panels. The largest grid would need an image of gigabytes.
_LONGEST_SETTINGS = 36  # Four such lines fill a legend.


def curves(outcomes: Sequence[Outcome]) -> dict[str, Figures]:
    """The mean curve of each method and setting, by its label."""
    drawn = [series for series in gather(outcomes) if series.own and _measured(series)]
    seeded = has_seeds(drawn)
    keys = [key for key in chosen(outcomes) if key != "seed"]
    keys = varied(keys, [series.settings(keys, None) for series in drawn])
    return {
        label: _averaged(_measured(series)) if seeded else _measured(series)[0]
        for label, series in zip(_labels(drawn, keys, seeded), drawn, strict=True)
    }


def write_figure(drawn: Mapping[str, Figures], out: Path) -> None:
    from moralpath.report import canvas

    with canvas.house_style():
        for suffix, data in canvas.render(swing_against_kl(drawn)).items():
            write_file(out / f"{FIGURE}.{suffix}", data)


def swing_against_kl(drawn: Mapping[str, Figures]) -> "Figure":
    from moralpath.report import figures

    shown = dict(islice(drawn.items(), MAX_CURVES))
    figure = figures.tradeoff({label: {"tradeoff": curve} for label, curve in shown.items()})
    for axes in figure.axes:
        if any(curve.get("seeds", 1) > 1 for curve in shown.values()):
            axes.set_title("mean ± standard deviation over seeds", loc="right", fontsize=8.5)
    return figure


def _measured(series: Series) -> list[Figures]:
    return [figures["tradeoff"] for figures in series.by_seed.values() if "tradeoff" in figures]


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
        "equal_kl": by_seed[0]["equal_kl"],
        "seeds": len(by_seed),
    }


def _bar(point: Spread) -> list[float] | None:
    return None if point.mean is None or point.sd is None else [point.mean - point.sd, point.mean + point.sd]


def _labels(drawn: Sequence[Series], keys: Sequence[str], seeded: bool) -> list[str]:
    """Settings go on a second line. A cell's number stands for those that are too long or not unique."""
    described = [(series.method, _described(series, keys)) for series in drawn]
    uses, labels = Counter(described), []
    for series, (method, settings) in zip(drawn, described, strict=True):
        clear = uses[method, settings] == 1 and len(settings) <= _LONGEST_SETTINGS
        name = f"{method} ({counted(len(_measured(series)))})" if seeded else method
        labels.append(f"{name}\n{settings if clear else f'as in cell {min(series.cells)}'}".strip())
    return labels


def _described(series: Series, keys: Sequence[str]) -> str:
    return ", ".join(
        PurePath(value).name if key == "model.name" else f"{short_name(key)}={value}"
        for key, value in series.settings(keys, None).items()
    )
