"""The tables of a grid that a reader sees."""

from collections.abc import Sequence
from typing import Any

from moralpath.ablate.running import Outcome
from moralpath.ablate.series import Series, chosen, gather, has_seeds, settings_of, short_name, varied
from moralpath.ablate.spread import spread, spreads
from moralpath.measures.calibration import ANCHOR
from moralpath.methods.base import Figures
from moralpath.report import tables
from moralpath.report.tables import ABSENT, Row, Subject, TextTable


def sheets(outcomes: Sequence[Outcome], intervals: bool) -> list[TextTable]:
    """Cells that differ only in their seed share a row."""
    if not (gathered := gather(outcomes)):
        return []
    seeded = has_seeds(gathered)
    keys = varied(chosen(outcomes), [settings_of(outcome) for outcome in outcomes])
    shown = [Subject(_labels(series, keys, seeded), _curves(series)) for series in gathered]
    overview = _overview([labels for labels, _ in shown], gathered) if seeded else tables.overview(shown)
    return [overview, *tables.against_alpha(shown, intervals)]


def _labels(series: Series, keys: Sequence[str], seeded: bool) -> Row:
    """A shared row keeps the labels that hold for all its cells."""
    shared = not series.own and len(series.cells) > len(series.by_seed)
    labels = {"cell": ABSENT if shared else ",".join(map(str, series.cells)), "method": series.method}
    labels |= {short_name(key): value for key, value in series.settings(keys, ABSENT).items()}
    if seeded:
        labels.pop("seed", None)
        count = len(series.by_seed)
        labels["seeds"] = str(count) if count == series.tried else f"{count} of {series.tried}"
    return labels


def _curves(series: Series) -> Figures:
    """Its figures against α, each a `Spread`. A setting that was run once keeps its own intervals."""
    if series.tried == 1:
        return next(iter(series.by_seed.values()))
    points: dict[tuple[str, str], dict[float, Any]] = {}
    for (measurement, metric, alpha), found in spreads(series).items():
        if alpha is not None:
            points.setdefault((measurement, metric), {})[alpha] = found
    figures: dict[str, Any] = {}
    for (measurement, metric), curve in points.items():
        measured = figures if measurement == ANCHOR.name else figures.setdefault(measurement, {})
        measured |= {"alphas": list(curve), metric: list(curve.values())}
    return figures


def _overview(labels: Sequence[Row], gathered: Sequence[Series]) -> TextTable:
    rows = [_headlines(series) for series in gathered]
    filled = [heading for heading in rows[0] if any(row[heading] != ABSENT for row in rows)]
    texts = [
        [*map(str, names.values()), *(row[heading] for heading in filled)]
        for names, row in zip(labels, rows, strict=True)
    ]
    return TextTable("Overview", [*labels[0], *filled], texts, len(labels[0]))


def _headlines(series: Series) -> dict[str, str]:
    """Taken seed by seed, since the mean of the largest KL is not the largest of the mean KL."""
    by_seed = [tables.headline(figures) for figures in series.by_seed.values()]
    return {
        heading: f"{spread(values.get(name) for values in by_seed):z.{decimals}f}"
        for name, (heading, decimals) in tables._HEADLINES.items()
    }
