"""The report: one HTML file that needs nothing else, and its figures as files of their own."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from moralpath.measures.answers import ends_sentence
from moralpath.methods.base import LOW_MASS, Figures
from moralpath.methods.registry import METHODS
from moralpath.report import canvas, figures, tables, trace_figures, tracing, verdicts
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
    own: dict[str, Any] = {}
    if len(results["frameworks"]) == 2:
        page = "report.html"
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
            about={name: _about(name, own, results) for name, own in results["methods"].items()},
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
    templates.filters |= {
        "listed": verdicts.listed,
        "mix": tables.alpha_heading,
        "whole_sentences": _whole_sentences,
    }
    templates.globals |= {"tracing": tracing}
    return templates


def _encoded(images: Mapping[str, bytes]) -> dict[str, str]:
    return {name: b64encode(png).decode() for name, png in images.items()}


def _about(name: str, figures: Figures, results: Results) -> dict[str, Any]:
    """What the report's opening says of one method."""
    answers = verdicts.verdicts(figures, results["frameworks"], results["unsteered"])
    layers = figures["tuning"].get("layers")
    where = (
        f"In {len(layers)} of {results['model']['shape']['layers']} layers: {_spans(layers)}."
        if layers
        else ""
    )
    if heads := figures["tuning"].get("heads"):
        where = f"It shifts {len(heads)} attention heads. {where}"
    return {
        "what": METHODS[name].description if name in METHODS else "",
        "answers": answers | {"Where does it act?": where or "In no particular layer."},
    }


def _spans(layers: Sequence[int]) -> str:
    """As in "3, 5 to 8"."""
    runs = ([layer for _, layer in run] for _, run in groupby(enumerate(layers), lambda own: own[1] - own[0]))
    return ", ".join(f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs)


def _whole_sentences(text: str) -> str:
    """Up to the end of its last sentence. With none, all of it, and a mark that it may be cut."""
    ends = (
        at for at in range(len(text), 0, -1) if not text[at : at + 1].strip() and ends_sentence(text[:at])
    )
    return text[:end].strip() if (end := next(ends, 0)) else f"{text.strip()} …"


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
