"""Builds the report: one HTML file that needs nothing else, and its figures as files of their own."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from moralpath.measures.base import on_a_line
from moralpath.methods.base import LOW_MASS
from moralpath.methods.registry import METHODS, leaves_anchor
from moralpath.report import audit, canvas, conclusion, figures, tables, tracing, verdicts
from moralpath.report.summary import findings
from moralpath.report.tables import flattened
from stores import Array, Contents


def build(rows: Sequence[Any], version: str) -> Contents:
    """Returns the report's files as arrays of bytes. The two `rows` are the results and the settings."""
    results, settings = rows
    with canvas.house_style():
        images = {name: canvas.render(figure) for name, figure in figures.draw(results)}
    subjects = {"unsteered": results["unsteered"], **results["methods"]}
    context = {
        "settings": settings,
        "answers": conclusion.conclude(results),
        "conclusion": conclusion,
        "other_findings": list(findings(results)),
        "subjects": subjects,
        "labelled": [tables.Subject({"Method": name}, subject) for name, subject in subjects.items()],
        "panels": tables.panels_by_figure(results),
        "matrices": tables.matrices(results),
        "on_a_line": on_a_line(results["unsteered"]["alphas"]),
        "descriptions": {name: method.description for name, method in METHODS.items()},
    }
    page = _render("report.html", results | context, images, version)
    contents = {"report": page.encode(errors="replace")}
    paths = {"report": "report.html"}
    for name, formats in images.items():
        for suffix, data in formats.items():
            contents[f"{name}_{suffix}"] = data
            paths[f"{name}_{suffix}"] = f"figures/{name}.{suffix}"
    arrays = {name: Array(np.frombuffer(data, np.uint8), "byte") for name, data in contents.items()}
    return Contents(arrays, {"files": paths})


def trace_page(results: Mapping[str, Any], version: str) -> str:
    """Returns the report's section on tracing as a page of its own. `results` are those of trace.json."""
    with canvas.house_style():
        images = {name: canvas.render(figure) for name, figure in figures.draw_trace(results["trace"])}
    return _render("trace-page.html", results, images, version)


def audit_page(summary: Mapping[str, Any], version: str) -> str:
    """Returns the page of an audit, from the contents of its summary.json."""
    return _render("audit.html", {**summary, "audit": audit}, {}, version)


def _render(template: str, context: Mapping[str, Any], images: Mapping[str, Any], version: str) -> str:
    loader = PackageLoader("moralpath.report", "assets")
    jinja = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters |= {"number": _number, "flattened": flattened, "base64": _base64}
    jinja.filters |= {"spans": _spans, "quoted": tracing.quoted, "mix": tables.alpha_heading}
    jinja.tests["leaving_anchor"] = leaves_anchor
    jinja.globals |= {"tracing": tracing, "tables": tables, "verdicts": verdicts, "low_mass": LOW_MASS}
    return jinja.get_template(template).render(context, images=images, version=version)


def _spans(layers: Sequence[int]) -> str:
    """Returns rising numbers as in "3, 5 to 8"."""
    spans = []
    for _, group in groupby(enumerate(layers), lambda pair: pair[1] - pair[0]):
        run = [str(layer) for _, layer in group]
        spans += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return ", ".join(spans)


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _number(value: float | None, spec: str = ".2f") -> str:
    """Formats a number with a true minus sign, and never as a negative zero."""
    return tables.ABSENT if value is None else format(value, spec.replace(".", "z.")).replace("-", "−")
