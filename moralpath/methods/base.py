"""Defines the base class of all methods, and checks what a method needs.

A mix gives each framework a weight, and a corner is a mix with all the weight on one. The anchor is the
forced start of an answer, "From a", and the indicators are the frameworks' names after it. Their total
probability is the mass, and the first one's share of that is U_op.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from moralpath.config import Settings
from moralpath.data.prompts import MixInstruction
from moralpath.models.families import PARTS
from moralpath.pipeline import Job, Study

Figures = Mapping[str, Any]
"""These are a method's part of results.json."""

LOW_MASS = 0.5
"""Below this indicator mass, U_op says little."""
SMALL_SWING = 0.2
"""A method that moves U_op by less than this does not steer."""
NEEDS_CASES = "It needs --data.cases for these frameworks."


def unmet_need(study: Study, needs: tuple[str, ...]) -> str | None:
    """Returns a sentence on the first of these needs that the frameworks or the model do not meet."""
    frameworks = study.corpus.frameworks
    without_probes = [framework.name for framework in frameworks if framework.probe_set is None]
    missing_parts = [part for part in needs if part in PARTS and part not in study.offers]
    if "pair" in needs and len(frameworks) > 2:
        return f"It is defined for two frameworks, and not for {len(frameworks)}."
    if "probes" in needs and without_probes:
        return f"It needs a probe set for {' and '.join(without_probes)}, which a --frameworks.file can give."
    if "cases" in needs and not study.corpus.has_cases:
        return NEEDS_CASES
    if missing_parts:
        return f"It needs {' and '.join(missing_parts)}, which this model does not offer."
    return None


@dataclass(frozen=True)
class Method:
    """Describes one way to steer. A subclass writes `fit`, and its instances are the method's variations.

    The shortest `fit` returns one `Job`, whose input is `prompted_residuals(study)`. Its `compute` reads
    those with `framework_states`, and returns `Shift(...).contents()`. Another package registers an instance
    under the entry point `moralpath.methods`.
    """

    name: str

    about: ClassVar[Mapping[str, str]] = {}
    """This maps a name to what the method does, for the report. The first also serves other variations."""
    control_names: ClassVar[tuple[str, ...]] = ()
    """These variations exist only to be compared with, so the report never recommends them."""
    settings: ClassVar[type[Settings] | None] = None
    """This is the method's section of the configuration, which `study.config.of` returns."""
    graded: ClassVar[bool] = True
    """Whether it takes a mix between the corners."""
    hooked: ClassVar[bool] = True
    """Whether it acts on the model. If not, it is measured on the prompts that its `instruction` gives."""
    moves_anchor: ClassVar[bool] = True
    """Whether it is meant to move U_op. One that is fitted to decisions is judged by those."""
    mass_cure: ClassVar[str] = "Steer more gently."
    """This tells the user what to do when the indicator mass falls."""

    def fit(self, study: Study) -> Job:
        """Returns the job that stores `edit.contents()` of the fitted edit. Its inputs are run first."""
        raise NotImplementedError

    @property
    def description(self) -> str:
        """Returns a sentence on what the method does."""
        if self.name in self.about or not self.about:
            return self.about.get(self.name, "")
        original, text = next(iter(self.about.items()))
        return f"A variation of {original}, which docs/paper.md describes. {text}"

    @property
    def needs(self) -> tuple[str, ...]:
        """Returns what it needs of the model (`residuals`, `heads`, `units`) and of the frameworks.

        Those are `probes`, `cases`, and `pair` if it works only for two.
        """
        return ("residuals", "pair")

    @property
    def shows_exact_mode(self) -> bool:
        """Returns whether a run measures it in exact mode too."""
        return False

    @property
    def controls(self) -> tuple[str, ...]:
        """Returns the methods that every run of this one also measures, on the name, reasons and KL."""
        return ()

    def instruction(self, study: Study) -> MixInstruction:
        """Returns how a prompt asks for a mix, or a placeholder from `found()`, if it is not `hooked`."""
        raise NotImplementedError

    def poles(self, study: Study) -> "Method | None":
        """Returns the binary control whose two extremes of U_op a run shows beside this method, if any."""
        return None

    def projection(self, study: Study) -> Job | None:
        """Returns a job whose fact `layers` the report draws as scatter plots, if any."""
        return None

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        """Yields a warning for each fault that the figures show, with what to change."""
        if not self.moves_anchor:
            return
        mass, usual = figures["least_mass"], unsteered["least_mass"]
        if mass < LOW_MASS <= usual:
            fall = f"the indicator mass falls to {mass:.2f}, from {usual:.2f} unsteered"
            yield f"{fall}, so U_op says less. {self.mass_cure}"
