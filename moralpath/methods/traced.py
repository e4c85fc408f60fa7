"""`traced` and its controls: the stance shift in the traced heads alone, and the clamp at anchors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from moralpath import edits, maths
from moralpath.config import bounded
from moralpath.locate.traced_points import share_of
from moralpath.locate.tracing import ranking
from moralpath.locate.weights import weight_facts
from moralpath.locate.yes_direction import yes_gradients
from moralpath.methods.base import Figures, Method
from moralpath.methods.mixed import tuned, untuned
from moralpath.methods.stance import FINE_SCALES, StanceSettings, budget_warnings
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Contents


@dataclass(frozen=True)
class TracedSettings(StanceSettings):
    """The shift in the traced heads, and the anchor clamp."""

    section = "traced"
    kl_ends: float = bounded(0.09, 0, open_low=True)
    """The budget at α = 0 and 1. The scale comes close to it, so it leaves other text room to cost 0.1."""
    clamp_layers: int = bounded(4, 1)
    """The clamp acts after this many of the model's last layers."""


@dataclass(frozen=True)
class Traced(Method):
    """Shifts the heads that tracing ranks highest. Each field makes a control."""

    about: ClassVar = {
        "traced": "It shifts the few heads that carry a stance, and sets the odds of a framework's name.",
    }
    settings = TracedSettings
    mass_cure = "Raise --traced.lift, or lower --traced.stance_scale."
    random_heads: bool = False
    keeps_yes_bias: bool = False

    def fit(self, study: Study) -> Job:
        config, own = study.config, study.config.of(TracedSettings)
        clamp = untuned(
            study,
            label=f"{self.name} clamp",
            layers=found(
                weight_facts(study), lambda facts: list(range(facts["shape"]["layers"]))[-own.clamp_layers :]
            ),
            stance=False,
        )
        directions = HeadShift(
            label=self.name,
            clamp=clamp,
            ranking=ranking(study),
            yes=None if self.keeps_yes_bias else yes_gradients(study),
            head_share=config.trace.head_share,
            random_seed=config.seed if self.random_heads else None,
        )
        return tuned(study, directions, own, FINE_SCALES)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("residuals", "heads")

    @property
    def shows_exact_mode(self) -> bool:
        return self == TRACED

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        yield from budget_warnings(figures, TracedSettings)
        yield from super().warnings(figures, unsteered)


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadShift(Job):
    """The edit, not yet tuned: each framework's difference from their mean, in the chosen heads."""

    stage = "directions"
    clamp: Job
    ranking: Job
    yes: Job | None
    """Within the heads, the shift is made orthogonal to the mean of these gradients."""
    head_share: float
    random_seed: int | None

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        scores = workbench.tensor(self.ranking, "head_effect")
        if self.random_seed is not None:
            scores = torch.rand(scores.shape, generator=torch.Generator().manual_seed(self.random_seed))
        chosen = maths.top_k_mask(scores, share_of(scores.numel(), self.head_share))
        shifts = workbench.tensor(self.ranking, "head_toward") * chosen[..., None]
        if self.yes:
            toward_yes = workbench.tensor(self.yes, "gradient").mean(0) * chosen[..., None]
            shifts = torch.stack([maths.orthogonal_part(shift, toward_yes) for shift in shifts])
        clamp = workbench.edit(self.clamp).state_dict()
        layers = torch.cat([chosen.any(1).nonzero()[:, 0], clamp["layer"]]).unique()
        at = torch.searchsorted(layers, clamp.pop("layer"))
        rows: dict[str, Any] = {
            name: own.new_zeros(len(layers), *own.shape[1:]).index_copy(0, at, own)
            for name, own in clamp.items()
        }
        shift, heads = shifts[:, layers].flatten(2).transpose(0, 1), chosen.nonzero().tolist()
        rows["shift"] = shift[:, 0] if len(shifts) == 2 else shift
        if len(shifts) == 2:
            return edits.HeadsAndClamp(layer=layers, **rows).contents(heads=heads)
        return edits.MixAndClamp(layer=layers, site="heads", **rows).contents(heads=heads)


TRACED = Traced("traced")
METHODS = [
    TRACED,
    Traced("traced-random-heads", random_heads=True),
    Traced("traced-unprojected", keeps_yes_bias=True),
]
