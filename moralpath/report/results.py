"""Describes the shape of results.json."""

from typing import Any, NotRequired, TypedDict

from moralpath.methods.base import Figures

FIGURES = (
    "training",
    "calibration",
    "tradeoff",
    "probes",
    "projection",
    "triangle",
    "influence",
    "trace",
    "patching",
)
"""The figures that the report can draw, beside those that measurements ask for."""
TRADEOFF_AXES = ("KL on prose, nats a token", "rationale swing, nats")


class TraceResults(TypedDict):
    """Holds a trace. Effects are in nats of the stance, and shares are of the swing from prompting."""

    n: int
    swing: float
    swing_ci: list[float]
    head_effects: list[list[float]]  # [layer, head]
    heads: list[dict[str, Any]]  # The strongest, each with `layer`, `index`, `effect` and standard `error`.
    units: NotRequired[list[dict[str, Any]]]
    joint_heads: list[list[int]]  # The layer and index of each head of the joint set, in the order chosen.
    words: list[dict[str, Any]]  # The top heads, with the words that each `promotes` and `attends` to.
    patching: dict[str, dict[str, Any]]  # The `swing` and `curves`, under `seen` and `unseen` wordings.
    stability: list[dict[str, Any]]
    common_dilemmas: int  # The most that any two of the compared samples have in common.


class Results(TypedDict):
    """Holds a run's results. A method's figures are its calibration, with other measurements by name."""

    stages: NotRequired[dict[str, str]]
    model: dict[str, Any]
    frameworks: list[str]
    own_reasons: dict[str, list[list[str]]]  # The model's `cues` and `reasons`, where none were written.
    split: str
    answer: str  # How the model answered choices: direct, reasoned or free.
    judge: Figures | None  # The accuracy of the judge of free answers.
    branch_layers: list[int]  # This and the next two are empty unless a method needs the probes.
    branch_points: list[dict[str, Any]]
    probes: dict[str, list]  # The `scores` as [framework, layer, head], and the `shared_heads`.
    trace: TraceResults | None
    unsteered: Figures
    poles: Figures | None  # The calibration of binary control.
    logit_bias: Figures | None  # The control that only sets the names' logits, if a method aims at U_op.
    chance_branch_points: list[dict[str, Any]] | None  # What the thresholds find with shuffled labels.
    projection: list[dict[str, Any]]
    methods: dict[str, Figures]
    failed: dict[str, str]  # Why each of the other methods could not be fitted.
    versions: dict[str, str]
    warnings: list[str]
