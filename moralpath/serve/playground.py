"""The playground's files, and what it is told of the bundles."""

from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Response

from moralpath.bundle.contents import Bundle
from moralpath.data.cases import balanced_cases, read_cases
from moralpath.data.forms import UNSEEN_ADVICE
from moralpath.report.verdicts import verdicts
from moralpath.serve.limits import Refusal
from moralpath.serve.service import Service

ROUTER = APIRouter()
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_EXAMPLES = 8


@ROUTER.get("/")
async def page() -> Response:
    return await asset("playground.html")


@ROUTER.get("/assets/{name}")
async def asset(name: str) -> Response:
    if not (content := _assets().get(name)):
        raise Refusal("Not Found", 404)
    return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])


@cache
def _assets() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files(__package__) / "assets").iterdir()}


def usual_names(name: str, bundle: Bundle) -> list[str]:
    """The bare name, and that of each corner; for a pair, that of the even mix too."""
    alphas = [f"{own}=1" for own in bundle.frameworks]
    if len(alphas) == 2:
        alphas = ["0", "0.5", "1"] if bundle.edit.graded else ["0", "1"]
    return [name, *(f"{name}@{alpha}" for alpha in alphas)]


def describe(service: Service) -> dict[str, Any]:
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
    return {"bundles": bundles, "examples": _examples(), "answer_tokens": service.limits.answer_tokens}


@cache
def _examples() -> list[dict[str, Any]]:
    """The first held-out conflicts of the starter set: not picked, and never fitted on."""
    stories = read_cases("starter", ("utilitarian", "deontological"), 0)["test"]
    return [
        {"dilemma": case.dilemma, "question": UNSEEN_ADVICE, "options": case.actions_by_framework}
        for case in balanced_cases(stories, "conflict")[:_EXAMPLES]
    ]
