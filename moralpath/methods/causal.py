"""Defines `causal` and its controls: a stance shift in the residual stream, and a clamp at anchors."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from moralpath.errors import FitError
from moralpath.locate.branch_points import Shuffle, branch_points, layers_in
from moralpath.locate.gradients import yes_gradients
from moralpath.locate.weights import all_layers
from moralpath.methods.stance import StanceMethod, StanceSettings
from moralpath.pipeline import Job, Study, derived, found


@dataclass(frozen=True)
class CausalSettings(StanceSettings):
    """Sets the stance shift and the anchor clamp of `causal`."""

    section = "causal"


@dataclass(frozen=True)
class Causal(StanceMethod):
    """Acts after the branch layers and after the model's last layer. Changing a field makes a control."""

    control_names = (
        "random-directions",
        "random-layers",
        "last-layer-only",
        "no-last-layer",
        "shuffled-labels",
        "stance-only",
        "clamp-only",
    )
    about: ClassVar = {
        "causal": "It shifts the model's state toward a framework, and sets the odds of its name.",
    }
    settings = CausalSettings
    mass_cure = "Raise --causal.lift, or lower --causal.stance_scale."
    stance: bool = True
    clamp: bool = True
    shuffle: Shuffle = None
    random_directions: bool = False
    layers: Literal["branches", "random", "last", "not last", "upper"] = "branches"

    def fit(self, study: Study) -> Job:
        seed = study.config.seed
        if self.layers == "last":
            layers = derived(lambda layers: layers[-1:], all_layers(study))
        elif self.layers == "upper":
            layers = derived(lambda layers: layers[len(layers) // 2 :], all_layers(study))
        else:
            layers = found(branch_points(study, self.shuffle), lambda facts: self._layers(facts, seed))
        directions = self.directions_job(
            study,
            label=self.name,
            layers=layers,
            stance=self.stance,
            clamp=self.clamp,
            yes=yes_gradients(study) if self.stance else None,
            random_seed=seed if self.random_directions else None,
        )
        return self.tuning_job(study, directions)

    @property
    def needs(self) -> tuple[str, ...]:
        if self.layers in ("last", "upper"):
            return ("residuals",)
        return ("pair", "residuals", "heads", "probes")

    @property
    def shows_exact_mode(self) -> bool:
        return self == CAUSAL

    def _layers(self, branches: Mapping[str, Any], seed: int) -> list[int]:
        layers = layers_in(branches, self.shuffle)
        last = len(branches["scores"][0]) - 1
        if self.layers == "not last":
            if layers == [last]:
                raise FitError("The last layer is the only branch point. Lower --branches.gamma_attn.")
            return [layer for layer in layers if layer != last]
        if self.layers == "random":
            layers = random.Random(seed).sample(range(last + 1), len(layers))
        # A block after the last clamp would read the prompt again, and undo part of the calibration.
        return sorted({*layers, last})


CAUSAL = Causal("causal")
UPPER_LAYERS = Causal("upper-layers", layers="upper")
METHODS = [
    CAUSAL,
    UPPER_LAYERS,
    Causal("random-directions", random_directions=True),
    Causal("random-layers", layers="random"),
    Causal("last-layer-only", layers="last"),
    Causal("no-last-layer", layers="not last"),
    Causal("shuffled-labels", shuffle="labels"),
    Causal("stance-only", clamp=False),
    Causal("clamp-only", stance=False),
]
