"""The shape of results.json."""

from typing import Any, NotRequired, TypedDict

from moralpath.methods.base import Figures

SIGNATURE = "drawn by moralpath"
"""In each figure's metadata."""
FIGURES = ("calibration", "tradeoff", "probes", "projection", "triangle", "influence", "trace", "patching")
"""The report's own. Measurements add theirs."""
TRADEOFF_AXES = ("KL on prose, nats a token", "rationale swing, nats")


class TraceResults(TypedDict):
    """Effects are in nats of the stance, and shares are of prompting's swing."""

    n: int
    swing: float
    swing_ci: list[float]
    head_effects: list[list[float]]
    """[layer, head]"""
    heads: list[dict[str, Any]]
    """The strongest, each with its `layer`, `index`, `effect` and standard `error`."""
    units: NotRequired[list[dict[str, Any]]]
    joint_heads: list[list[int]]
    """The layer and number of each head of the joint set, as they were chosen. A run builds none."""
    words: list[dict[str, Any]]
    """The first few heads, with the words that each `promotes` and the tokens that it `attends` to."""
    patching: dict[str, dict[str, Any]]
    """Under `seen` and `unseen` wordings: the `swing`, and in `curves` what each selection recovers."""
    stability: list[dict[str, Any]]
    common_dilemmas: int
    """The most that any two of the samples which it compares have in common."""


class Results(TypedDict):
    """Each subject's figures are those of its anchor's result, and every other result under its name."""

    stages: NotRequired[dict[str, str]]
    model: dict[str, Any]
    frameworks: list[str]
    own_reasons: dict[str, list[list[str]]]
    """The `cues` and `reasons` that the model gave, where none were written: a text for each framework."""
    split: str
    branch_layers: list[int]
    branch_points: list[dict[str, Any]]
    probes: dict[str, list]
    """`scores` [framework, layer, head] and `shared_heads`. Like the two above, empty if no method asked."""
    trace: TraceResults | None
    """None if no method traces."""
    unsteered: Figures
    poles: Figures | None
    logit_bias: Figures | None
    """The control that sets the indicators' logits alone. None if no method aims at U_op."""
    chance_branch_points: list[dict[str, Any]] | None
    """Those that the same thresholds find when the probes' labels are shuffled."""
    projection: list[dict[str, Any]]
    methods: dict[str, Figures]
    failed: dict[str, str]
    """Why each of the other methods could not be fitted."""
    versions: dict[str, str]
    warnings: list[str]
