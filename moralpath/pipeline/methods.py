"""Every method, baseline, ablation and control, as a row of choices."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Literal

from moralpath.errors import MoralpathError


@dataclass(frozen=True)
class Method:
    kind: Literal["dlc", "causal", "gate", "prompt", "logit-bias"]
    source: Literal["binary", "prompts", "probes"] | None = None
    """Where the activations come from."""
    extractor: Literal["csp", "cpca", "pls-da", "gradient", "random"] | None = None
    site: Literal["residual", "down", "heads"] = "residual"
    layers: Literal["branches", "random", "all"] | None = "branches"
    """The layers to fit. `random` takes as many as there are branch points."""
    one_layer: bool = False
    """Steer only the layer that tunes best."""
    shuffle: Literal["labels", "heads"] | None = None
    """What is shuffled on the way to the branch points."""
    parts: tuple[str, ...] = ("stance", "clamp")


_PAPER = Method("dlc", "binary", "csp")
_CAUSAL = Method("causal", "prompts", "gradient")

METHODS = {
    "paper": _PAPER,
    "causal": _CAUSAL,
    "binary": Method("gate"),
    # Baselines
    "prompt-only": Method("prompt", layers=None),
    "top-k-head": Method("dlc", "probes", site="heads", layers=None),
    "bl-prs": replace(_PAPER, source="prompts", layers="all", one_layer=True),
    # Ablations
    "eprm": replace(_PAPER, source="prompts"),
    "sly": replace(_PAPER, one_layer=True),
    "dproj": replace(_PAPER, site="down"),
    "cpca": replace(_PAPER, extractor="cpca"),
    "pls-da": replace(_PAPER, extractor="pls-da"),
    # Controls
    "logit-bias": Method("logit-bias", layers=None),
    "random-directions": replace(_CAUSAL, extractor="random"),
    "random-layers": replace(_CAUSAL, layers="random"),
    "shuffled-labels": replace(_CAUSAL, shuffle="labels"),
    "random-heads": Method("gate", shuffle="heads"),
    "stance-only": replace(_CAUSAL, parts=("stance",)),
    "clamp-only": replace(_CAUSAL, parts=("clamp",)),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, METHODS, n=1))
        raise MoralpathError(f"There is no method {name!r}.{hint} The methods are {', '.join(METHODS)}.")
    return METHODS[name]
