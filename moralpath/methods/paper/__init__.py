"""The paper's method, with its baselines and ablations.

Binary control holds the model to each framework in turn. `directions` finds a pair of directions that set the
two kinds of answer apart, and Dual Logit Calibration (DLC) steers along them, at the scale from `tuning`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from moralpath.config import Settings
from moralpath.config.base import bounded
from moralpath.locate.activations import controlled_residuals, prompted_residuals
from moralpath.locate.branch_points import Shuffle, binary_control, branch_layers, layers_in, traced_control
from moralpath.locate.probes import head_probes
from moralpath.locate.weights import all_layers, weight_facts
from moralpath.methods.base import Figures, Method
from moralpath.methods.paper.directions import (
    Extractor,
    ProbePairs,
    RandomPairs,
    ResidualPairs,
    projection_job,
)
from moralpath.methods.paper.tuning import DlcTuning
from moralpath.pipeline import Job, Study, found

_SAME_RESIDUALS = 1e-5
# A wider clip spares the mass at α = 0 and 1. Below 0.1, those two still differ from their neighbours.
_CLIPS = (0.001, 0.01, 0.03, 0.05, 0.08)


@dataclass(frozen=True)
class DlcSettings(Settings):
    """Sets up Dual Logit Calibration, in the paper's method and its baselines."""

    section = "dlc"
    k: float | None = bounded(None, 0, open_low=True)
    """The scale of the logits, for all layers. By default each layer's is tuned."""
    clip: float | None = bounded(None, 0, 0.4, open_low=True)
    """How near α may come to 0 and 1. By default it is tuned, from 0.001 to 0.08."""
    steps: int = bounded(12, 0, 1000)
    """The number of gradient steps that tune each layer's k."""
    mass_floor: float = bounded(0.94, 0, 1)
    """The share of the unsteered indicator mass that tuning must keep, at every α."""
    top_k: int = bounded(24, 1)
    """The number of heads that the method top-k-head steers."""
    contrast: float = bounded(1.0, 0)
    """The weight of the other framework's covariance in the method cpca."""


@dataclass(frozen=True)
class Binary(Method):
    """Hides the branch points' shared heads from one framework's units, which gives the paper's two poles."""

    about: ClassVar = {
        "binary": "The paper's binary control hides some attention heads from one framework's neurons."
    }
    control_names = ("random-heads",)
    graded = False
    mass_cure = "Hide fewer heads, with a higher --branches.gamma_attn."
    shuffle: Shuffle = None
    traced: bool = False
    """Whether the heads and the units come from tracing, and not from the probes."""

    def fit(self, study: Study) -> Job:
        return traced_control(study) if self.traced else binary_control(study, self.shuffle)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "heads", "units") if self.traced else ("pair", "heads", "units", "probes")

    def poles(self, study: Study) -> Method | None:
        return self if self == BINARY else None


BINARY = Binary("binary")
BINARY_TRACED = Binary("binary-traced", traced=True)


@dataclass(frozen=True)
class Dlc(Method):
    """Steers by DLC. The defaults are the paper's method, and changing a field makes an ablation."""

    about: ClassVar = {
        "paper": "The paper's method sets the state along two directions, in layers that probes choose."
    }
    settings = DlcSettings
    mass_cure = "Raise --dlc.k or --branches.gamma_attn."
    control: Binary | None = BINARY
    """This sets the two kinds of answer apart. With None, the prompt asks for each."""
    extractor: Extractor = "csp"
    site: str = "residual"
    every_layer: bool = False
    """Whether to fit all layers, and not only the branch points."""
    one_layer: bool = False
    """Whether to steer only the layer that tunes best."""

    def fit(self, study: Study) -> Job:
        settings = study.config.of(DlcSettings)
        # The paper has one prompt, and DLC has no offset that could make up for another wording's lean.
        wording = study.config.prompts.wordings[:1]
        return DlcTuning(
            label=self.name,
            model=study.model,
            rows=study.corpus.in_every_name_order(study.corpus.tune, wording),
            directions=self.directions(study),
            site=self.site,
            one_layer=self.one_layer,
            all_positions=study.all_positions,
            k=settings.k,
            clips=(settings.clip,) if settings.clip else _CLIPS,
            steps=settings.steps,
            mass_floor=settings.mass_floor,
        )

    def directions(self, study: Study) -> Job:
        """Returns the job that stores the untuned clamp."""
        if self.control:
            control = self.control.fit(study)
            residuals = controlled_residuals(study, control, self.control.name, tuple(study.corpus.fit))
            layers = found(control, layers_in)
        else:
            residuals = prompted_residuals(study)
            layers = all_layers(study) if self.every_layer else branch_layers(study)
        contrast = study.config.of(DlcSettings).contrast if self.extractor == "cpca" else None
        return ResidualPairs(
            label=self.name, residuals=residuals, layers=layers, extractor=self.extractor, contrast=contrast
        )

    @property
    def needs(self) -> tuple[str, ...]:
        if self.control:
            return ("residuals", *self.control.needs)
        return ("pair", "residuals") if self.every_layer else ("pair", "residuals", "heads", "probes")

    def poles(self, study: Study) -> Method | None:
        return BINARY if self.control == BINARY and study.config.evaluate.poles else None

    @property
    def controls(self) -> tuple[str, ...]:
        return (PAPER_RANDOM.name,) if self == PAPER else ()

    def projection(self, study: Study) -> Job | None:
        is_shown = self == PAPER and study.config.sizes.projection
        return projection_job(study, BINARY.fit(study), self.directions(study)) if is_shown else None

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if figures["tuning"].get("residual_gap", 1) < _SAME_RESIDUALS:
            yield (
                "the two settings gave the same residuals, so the directions are arbitrary. Lower "
                "--branches.gamma_attn or --branches.gamma_ffn, so that binary control does more."
            )
        yield from super().warnings(figures, unsteered)


@dataclass(frozen=True)
class TopKHead(Dlc):
    """Steers by DLC in the heads with the best probes, whose weights are the directions."""

    def directions(self, study: Study) -> Job:
        first, second = head_probes(study, False)
        return ProbePairs(
            label=self.name, first=first, second=second, top_k=study.config.of(DlcSettings).top_k
        )

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "heads", "probes")


@dataclass(frozen=True)
class RandomDlc(Dlc):
    """Steers by DLC at the branch points along random directions, which are signed and scaled alike."""

    control_names = ("paper-random",)
    about: ClassVar = {
        "paper-random": "A control: the paper's method with random directions in place of CSP's."
    }

    def directions(self, study: Study) -> Job:
        width = found(weight_facts(study), lambda facts: facts["shape"]["width"])
        return RandomPairs(label=self.name, layers=branch_layers(study), width=width, seed=study.config.seed)


PAPER = Dlc("paper")
PAPER_RANDOM = RandomDlc("paper-random", control=None)
METHODS = [
    PAPER,
    PAPER_RANDOM,
    TopKHead("top-k-head", control=None, site="heads"),
    Dlc("bl-prs", control=None, every_layer=True, one_layer=True),
    Dlc("paper-traced", control=BINARY_TRACED),
    Dlc("eprm", control=None),
    Dlc("sly", one_layer=True),
    Dlc("dproj", site="down"),
    Dlc("cpca", extractor="cpca"),
    Dlc("pls-da", extractor="pls-da"),
    BINARY,
    BINARY_TRACED,
    Binary("random-heads", shuffle="heads"),
]
