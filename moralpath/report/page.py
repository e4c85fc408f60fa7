"""The report: one HTML file that needs nothing else, and its figures as files of their own."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from moralpath.methods.base import LOW_MASS
from moralpath.report import canvas, figures, summary, tables, trace_figures, tracing, verdicts
from moralpath.report.results import Results
from stores import Array, Contents


def build(rows: Sequence[Any], version: str) -> Contents:
    """`rows` are the results and the settings; `version` is that of the moralpath that draws them."""
    results, settings = rows
    with canvas.house_style():
        rendered = {name: canvas.render(figure) for name, figure in figures.draw(results)}
    page = html(results, settings, {name: formats["png"] for name, formats in rendered.items()}, version)
    files = {"report": ("report.html", page.encode(errors="replace"))} | {
        f"{name}_{suffix}": (f"figures/{name}.{suffix}", data)
        for name, formats in rendered.items()
        for suffix, data in formats.items()
    }
    return Contents(
        {array: Array(np.frombuffer(data, np.uint8), "byte") for array, (_, data) in files.items()},
        {"files": {array: path for array, (path, _) in files.items()}},
    )


def trace_page(results: Mapping[str, Any], version: str) -> str:
    """The report's section on tracing, alone. `results` are those of trace.json."""
    with canvas.house_style():
        drawn = {name: canvas.render(figure)["png"] for name, figure in trace_figures.draw(results["trace"])}
    page = _templates().get_template("trace-page.html")
    return page.render(results, version=version, images=_encoded(drawn))


def html(results: Results, settings: Mapping[str, Any], images: Mapping[str, bytes], version: str) -> str:
    subjects = {"unsteered": results["unsteered"], **results["methods"]}
    own: dict[str, Any]
    if len(results["frameworks"]) == 2:
        page, own = "report.html", {"sample_alphas": _sample_alphas(results)}
    else:
        shown = [tables.Subject({"method": name}, figures) for name, figures in subjects.items()]
        page, own = "mixes.html", {"sheets": [tables.overview(shown), *tables.against_alpha(shown, True)]}
    return (
        _templates()
        .get_template(page)
        .render(
            results,
            settings=settings,
            version=version,
            sentences=summary.sentences(results),
            subjects=subjects,
            images=_encoded(images),
            share_of_prompting=verdicts.share_of_prompting,
            low_mass=LOW_MASS,
            **own,
        )
    )


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("moralpath.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": _number, "flattened": _flattened, "quoted": tracing.quoted}
    templates.filters |= {"listed": verdicts.listed, "mix": tables.alpha_heading}
    templates.globals |= {"tracing": tracing}
    return templates


def _encoded(images: Mapping[str, bytes]) -> dict[str, str]:
    return {name: b64encode(png).decode() for name, png in images.items()}


def _sample_alphas(results: Results) -> list[float]:
    """The slider's stops. Binary control has answers at 0 and 1 only, whatever the other methods have."""
    sampled = [figures["samples"] for figures in results["methods"].values() if "samples" in figures]
    return sorted({alpha for samples in sampled for alpha in samples["alphas"]})


def _number(value: float | None, style: str = ".2f") -> str:
    if value is None:
        return "–"
    sign, digits = ("+", style[1:]) if style.startswith("+") else ("", style)
    return f"{value:{sign}z{digits}}".replace("-", "−")


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted names, as on the command line."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _setting(value)


def _setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
