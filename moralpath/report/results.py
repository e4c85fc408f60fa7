"""The shape of results.json."""

from typing import Any, NotRequired, TypedDict

from moralpath.methods.base import Figures


class Results(TypedDict):
    """Each subject's figures are those of its anchor's result, and every other result under its name."""

    stages: NotRequired[dict[str, str]]
    model: dict[str, Any]
    frameworks: list[str]
    split: str
    branch_layers: list[int]
    branch_points: list[dict[str, Any]]
    probes: dict[str, list]
    """`scores` [framework, layer, head] and `shared_heads`. Like the two above, empty if no method asked."""
    unsteered: Figures
    poles: Figures | None
    projection: list[dict[str, Any]]
    methods: dict[str, Figures]
    failed: dict[str, str]
    """Why each of the other methods could not be fitted."""
    versions: dict[str, str]
    warnings: list[str]
