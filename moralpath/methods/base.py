"""What every method is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from moralpath.config import Settings
from moralpath.data.prompts import MixInstruction
from moralpath.models.families import PARTS
from moralpath.pipeline.jobs import Job
from moralpath.pipeline.study import Study

Figures = Mapping[str, Any]
"""A method's part of results.json."""

LOW_MASS = 0.5
"""Below this indicator mass, U_op says little."""
SMALL_SWING = 0.2
"""A method that moves U_op by less than this does not steer."""


def unmet_need(study: Study, needs: tuple[str, ...]) -> str | None:
    """Which of these needs the study's frameworks or model do not meet, as a sentence."""
    frameworks = study.corpus.frameworks
    if "pair" in needs and len(frameworks) > 2:
        return f"It is defined for two frameworks, and not for {len(frameworks)}."
    if "probes" in needs and (bare := [own.name for own in frameworks if own.probe_set is None]):
        return f"It needs a probe set for {' and '.join(bare)}, which a --frameworks.file can give."
    if "cases" in needs and not study.corpus.has_cases:
        return "It needs --data.cases for these frameworks."
    if parts := [part for part in needs if part in PARTS and part not in study.offers]:
        return f"It needs {' and '.join(parts)}, which this model does not offer."
    return None


@dataclass(frozen=True)
class Method:
    """One way to steer. A subclass is a frozen dataclass, and its instances are the variations."""

    name: str

    about: ClassVar[Mapping[str, str]] = {}
    """By name, what a method does, for the report. The first also stands for unlisted variations."""
    settings: ClassVar[type[Settings] | None] = None
    """Its own section of the configuration, which `study.config.of` gives back."""
    graded: ClassVar[bool] = True
    """Whether it takes a mix between the corners."""
    hooked: ClassVar[bool] = True
    """Whether it acts on the model. If not, it is measured on the prompts that its `instruction` gives."""
    moves_anchor: ClassVar[bool] = True
    """Whether it is meant to move U_op. One that is fitted to decisions is judged by those."""
    mass_cure: ClassVar[str] = "Steer more gently."
    """What a user can do when the indicator mass falls."""

    def fit(self, study: Study) -> Job:
        """The job whose entry is the `contents` of the fitted edit. Whatever it depends on runs first."""
        raise NotImplementedError

    @property
    def description(self) -> str:
        if self.name in self.about or not self.about:
            return self.about.get(self.name, "")
        original, text = next(iter(self.about.items()))
        return f"A variation of {original}, which docs/method.md describes. {text}"

    @property
    def needs(self) -> tuple[str, ...]:
        """The model's `residuals`, `heads` or `units`; the frameworks' `probes` or `cases`, or a `pair`."""
        return ("residuals", "pair")

    @property
    def shows_exact_mode(self) -> bool:
        """Whether a run measures it in exact mode too."""
        return False

    def instruction(self, study: Study) -> MixInstruction:
        """How a prompt asks for a mix. It may be `found` by its fitting."""
        raise NotImplementedError

    def poles(self, study: Study) -> "Method | None":
        """The binary control whose U_op a run shows beside this method."""
        return None

    def projection(self, study: Study) -> Job | None:
        """A job whose fact `layers` the report draws as scatter plots."""
        return None

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        """What the numbers call for, each with what to change."""
        if not self.moves_anchor:
            return
        mass, usual = figures["least_mass"], unsteered["least_mass"]
        if mass < LOW_MASS <= usual or not figures["tuning"].get("kept_mass", True):
            yield (
                f"the indicator mass falls to {mass:.2f}, from {usual:.2f} unsteered, so U_op says less. "
                + self.mass_cure
            )
        if figures["swing"] < SMALL_SWING and len(figures["alphas"]) > 2:
            yield (
                "α does not steer this model: from one end to the other, "
                f"a framework's share gains under {SMALL_SWING}."
            )
