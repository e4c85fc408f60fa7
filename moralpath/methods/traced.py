"""Defines `traced` and its controls: a stance shift in the traced heads alone, and a clamp at anchors."""

from dataclasses import dataclass
from typing import Any, ClassVar

from moralpath import edits, maths
from moralpath.config import bounded
from moralpath.lazy import torch
from moralpath.locate.gradients import without_yes_bias, yes_gradients
from moralpath.locate.tracing import ranking
from moralpath.locate.weights import all_layers
from moralpath.methods.stance import YES_RIDGE, StanceMethod, StanceSettings
from moralpath.pipeline import Contents, Job, Study, Workbench, derived


@dataclass(frozen=True)
class TracedSettings(StanceSettings):
    """Sets the shift in the traced heads, and the anchor clamp."""

    section = "traced"
    kl_ends: float = bounded(0.09, 0, open_low=True)
    """The KL budget at the corners. The scale comes close to it, so it leaves other text room to cost 0.1."""
    clamp_layers: int = bounded(4, 1)
    """The clamp acts after this many of the model's last layers."""


@dataclass(frozen=True)
class Traced(StanceMethod):
    """Shifts the heads that tracing ranks highest. Changing a field makes a control."""

    control_names = ("traced-random-heads", "traced-unprojected")
    about: ClassVar = {
        "traced": "It shifts the few heads that carry a stance, and sets the odds of a framework's name.",
    }
    settings = TracedSettings
    mass_cure = "Raise --traced.lift, or lower --traced.stance_scale."
    random_heads: bool = False
    keeps_yes_bias: bool = False

    def fit(self, study: Study) -> Job:
        config = study.config
        layers = derived(lambda layers: layers[-config.of(TracedSettings).clamp_layers :], all_layers(study))
        directions = HeadShift(
            label=self.name,
            clamp=self.directions_job(study, label=f"{self.name} clamp", layers=layers, stance=False),
            ranking=ranking(study),
            yes=None if self.keeps_yes_bias else yes_gradients(study),
            head_share=config.trace.head_share,
            random_seed=config.seed if self.random_heads else None,
        )
        return self.tuning_job(study, directions)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("residuals", "heads")

    @property
    def shows_exact_mode(self) -> bool:
        return self == TRACED


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadShift(Job):
    """Joins an untuned clamp with a shift of the chosen heads, by each framework's offset from the mean."""

    stage = "directions"
    clamp: Job
    ranking: Job
    yes: Job | None
    """If these gradients are given, the shift loses the part that would add a Yes bias."""
    head_share: float
    random_seed: int | None
    yes_ridge: float = YES_RIDGE

    def compute(self, workbench: Workbench) -> Contents:
        scores = workbench.tensor(self.ranking, "head_effect")
        if self.random_seed is not None:
            scores = torch.rand(scores.shape, generator=torch.Generator().manual_seed(self.random_seed))
        chosen = maths.top_k_mask(scores, maths.share_of(scores.numel(), self.head_share))
        shifts = workbench.tensor(self.ranking, "head_toward") * chosen[..., None]
        if self.yes:
            toward_yes = workbench.tensor(self.yes, "heads").view(-1, *shifts.shape[1:]) * chosen[..., None]
            shifts = without_yes_bias(shifts, toward_yes, self.yes_ridge)
        clamp = workbench.edit(self.clamp).state_dict()
        layers = torch.cat([chosen.any(1).nonzero()[:, 0], clamp["layer"]]).unique()
        clamp_rows = torch.searchsorted(layers, clamp.pop("layer"))
        # Layers that only have chosen heads get rows of zeros, which switch the clamp off there.
        tensors: dict[str, Any] = {
            name: rows.new_zeros(len(layers), *rows.shape[1:]).index_copy(0, clamp_rows, rows)
            for name, rows in clamp.items()
        }
        tensors["shift"] = shifts[:, layers].flatten(2).transpose(0, 1)
        return edits.Stance(layer=layers, site="heads", **tensors).contents(heads=chosen.nonzero().tolist())


TRACED = Traced("traced")
METHODS = [
    TRACED,
    Traced("traced-random-heads", random_heads=True),
    Traced("traced-unprojected", keeps_yes_bias=True),
]
