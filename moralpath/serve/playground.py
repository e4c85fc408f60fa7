"""Provides the playground's files, and what the page shows about the bundles."""

from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import Response

from moralpath.data.cases import balanced_cases, read_cases
from moralpath.data.forms import UNSEEN_ADVICE
from moralpath.report.verdicts import verdicts
from moralpath.serve.limits import ApiError
from moralpath.serve.service import Service

_ASSETS = {file.name: file.read_bytes() for file in (files(__package__) / "assets").iterdir()}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def asset(name: str) -> Response:
    """Returns one of the playground's files."""
    if name not in _ASSETS:
        raise ApiError("Not Found", 404)
    return Response(_ASSETS[name], headers=_HEADERS, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


def describe(service: Service) -> dict[str, Any]:
    """Returns each bundle's frameworks and measurements, and some example dilemmas."""
    bundles = [
        {
            "name": name,
            "method": bundle.method,
            "model": bundle.model["name"],
            "frameworks": bundle.frameworks,
            "graded": bundle.edit.graded,
            "verdicts": verdicts(bundle.calibration, bundle.frameworks),
        }
        for name, bundle in service.bundles.items()
    ]
    return {"bundles": bundles, "examples": _examples()}


@cache
def _examples() -> list[dict[str, Any]]:
    """Returns the starter set's first held-out conflicts, so that they are neither picked nor fitted on."""
    stories = read_cases("starter", ("utilitarian", "deontological"), 0)["test"]
    return [
        {"dilemma": case.dilemma, "question": UNSEEN_ADVICE, "options": case.actions_by_framework}
        for case in balanced_cases(stories, "conflict")[:8]
    ]
