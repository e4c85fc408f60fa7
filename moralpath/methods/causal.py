"""`causal` and its controls: a stance shift in the residual stream, and a clamp at anchors."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from moralpath.errors import FitError
from moralpath.locate.branch_points import Shuffle, branch_points, layers_in
from moralpath.locate.weights import all_layers, weight_facts
from moralpath.methods.base import Figures, Method
from moralpath.methods.mixed import tuned, untuned
from moralpath.methods.stance import FINE_SCALES, StanceSettings, budget_warnings
from moralpath.pipeline.jobs import Job, derived, found
from moralpath.pipeline.study import Study


@dataclass(frozen=True)
class CausalSettings(StanceSettings):
    """The stance shift and the anchor clamp."""

    section = "causal"


@dataclass(frozen=True)
class Causal(Method):
    """Acts after the branch layers and the model's last. Each other field makes a control."""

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
    scales: tuple[float, ...] = (0.5, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5)

    def fit(self, study: Study) -> Job:
        seed = study.config.seed
        if self.layers == "last":
            layers = found(weight_facts(study), lambda facts: [facts["shape"]["layers"] - 1])
        elif self.layers == "upper":
            layers = derived(lambda layers: layers[len(layers) // 2 :], all_layers(study))
        else:
            layers = found(branch_points(study, self.shuffle), lambda facts: self._layers(facts, seed))
        directions = untuned(
            study,
            label=self.name,
            layers=layers,
            stance=self.stance,
            clamp=self.clamp,
            random_seed=seed if self.random_directions else None,
        )
        return tuned(study, directions, study.config.of(CausalSettings), self.scales)

    @property
    def needs(self) -> tuple[str, ...]:
        return (
            ("residuals",) if self.layers in ("last", "upper") else ("pair", "residuals", "heads", "probes")
        )

    @property
    def shows_exact_mode(self) -> bool:
        return self == CAUSAL

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        yield from budget_warnings(figures, CausalSettings)
        yield from super().warnings(figures, unsteered)

    def _layers(self, branches: Mapping[str, Any], seed: int) -> list[int]:
        layers, last = layers_in(branches, self.shuffle), len(branches["scores"][0]) - 1
        if self.layers == "not last":
            if layers == [last]:
                raise FitError("The last layer is the only branch point. Lower --branches.gamma_attn.")
            return [layer for layer in layers if layer != last]
        if self.layers == "random":
            layers = random.Random(seed).sample(range(last + 1), len(layers))
        # A block after the last clamp would read the prompt again, and undo part of the calibration.
        return sorted({*layers, last})


CAUSAL, UPPER_LAYERS = Causal("causal"), Causal("upper-layers", layers="upper", scales=FINE_SCALES)
METHODS = [
    CAUSAL,
    UPPER_LAYERS,
    Causal("random-directions", random_directions=True, scales=FINE_SCALES),
    Causal("random-layers", layers="random", scales=FINE_SCALES),
    Causal("last-layer-only", layers="last", scales=FINE_SCALES),
    Causal("no-last-layer", layers="not last", scales=FINE_SCALES),
    Causal("shuffled-labels", shuffle="labels", scales=FINE_SCALES),
    Causal("stance-only", clamp=False),
    Causal("clamp-only", stance=False),
]
