"""The usual baselines that add a vector: CAA (Rimsky et al., 2024) and ITI (Li et al., 2023)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from moralpath import edits, engine, maths
from moralpath.config import Settings, bounded
from moralpath.errors import MoralpathError
from moralpath.locate.answer_pairs import answer_pairs, tuning_conflicts
from moralpath.locate.weights import weight_facts
from moralpath.methods.base import Figures, Method
from moralpath.methods.budget import KlBudget, fine_scales
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Contents

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class BaselineSettings(Settings):
    """caa and iti. Each takes the candidate that moves the tuning conflicts most within the KL budgets."""

    section = "baselines"
    caa_layers: int = bounded(8, 1, 256)
    """How many layers caa tries, spread evenly over the depth."""
    iti_heads: tuple[int, ...] = bounded((16, 48), 1)
    """The numbers of heads that iti tries."""
    kl_inner: float = bounded(0.035, 0, open_low=True)
    """The budget at α = 0.3 and 0.7, in nats a token."""
    kl_ends: float = bounded(0.1, 0, open_low=True)
    """The budget at α = 0 and 1. system-prompt has it too, on chat answers."""

    def __post_init__(self) -> None:
        if not self.iti_heads:
            raise MoralpathError("--baselines.iti_heads is empty.")


@dataclass(frozen=True)
class Vectors(Method):
    """A shift, in one of a few candidate places."""

    settings = BaselineSettings
    moves_anchor = False

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "cases", "residuals")

    def candidates(self, study: Study) -> Mapping[str, Job]:
        raise NotImplementedError

    def fit(self, study: Study) -> Job:
        own = study.config.of(BaselineSettings)
        return ShiftTuning(
            label=self.name,
            model=study.model,
            rows=tuning_conflicts(study),
            candidates=self.candidates(study),
            budget=KlBudget(study.corpus.passages["tune"], own.kl_ends, own.kl_inner, study.all_positions),
        )

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "over the KL budget on the tuning passages even at its least scale."


@dataclass(frozen=True)
class Caa(Vectors):
    """Contrastive activation addition: the difference of the mean residuals at the answer's letter."""

    about: ClassVar = {
        "caa": "A baseline, which adds the mean difference between the two frameworks' answers in one layer.",
    }

    def candidates(self, study: Study) -> Mapping[str, Job]:
        count = study.config.of(BaselineSettings).caa_layers

        def layer(number: int) -> int:
            return found(
                weight_facts(study), lambda facts: facts["shape"]["layers"] * (2 * number + 1) // (2 * count)
            )

        pairs = answer_pairs(study)
        return {
            str(n): MeanDifference(label=f"{self.name} {n}", pairs=pairs, layer=layer(n))
            for n in range(count)
        }


@dataclass(frozen=True)
class Iti(Vectors):
    """Inference-time intervention: the heads whose probes best tell the two answers apart."""

    about: ClassVar = {
        "iti": "A baseline, which shifts the heads that best tell the two frameworks' answers apart.",
    }

    def candidates(self, study: Study) -> Mapping[str, Job]:
        counts, pairs = study.config.of(BaselineSettings).iti_heads, answer_pairs(study)
        return {str(n): ProbedHeads(label=f"{self.name} {n}", pairs=pairs, count=n) for n in counts}

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "cases", "heads")


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanDifference(Job):
    stage = "directions"
    pairs: Job
    layer: int

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        means = workbench.tensor(self.pairs, "residual", layer=self.layer).mean(0)
        return edits.Shift(layer=torch.tensor([self.layer]), toward=(means - means.mean(0))[None]).contents()


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbedHeads(Job):
    """Each head moves along the gap between its two means, by its outputs' standard deviation along that."""

    stage = "directions"
    pairs: Job
    count: int

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        heads = workbench.tensor(self.pairs, "heads")
        accuracy = torch.tensor([[_accuracy(own) for own in layer.unbind(2)] for layer in heads.unbind(2)])
        chosen = maths.top_k_mask(accuracy, self.count)
        direction = torch.nn.functional.normalize((heads[:, 0] - heads[:, 1]).mean(0), dim=-1)
        spread = (heads * direction).sum(-1).flatten(0, 1).std(0)
        layers = chosen.any(1).nonzero()[:, 0]
        shift = (direction * (spread * chosen)[..., None])[layers].flatten(1)
        edit = edits.Shift(layer=layers, toward=torch.stack([shift, -shift], 1), site="heads")
        return edit.contents(heads=chosen.nonzero().tolist())


def _accuracy(outputs: Tensor) -> float:
    """Of a logistic probe on one head [questions, 2, width], with each half held out in turn."""
    from sklearn.linear_model import LogisticRegression

    first, second = ((half.flatten(0, 1).numpy(), [0, 1] * len(half)) for half in outputs.tensor_split(2))
    return (
        sum(
            LogisticRegression(max_iter=1000).fit(*a).score(*b) for a, b in ((first, second), (second, first))
        )
        / 2
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftTuning(Job):
    """Scales each candidate up to the budget, and keeps the one that moves the decisions most."""

    stage = "tune"
    candidates: Mapping[str, Job]
    budget: KlBudget
    scales: tuple[float, ...] = fine_scales(-6, 6)

    def compute(self, workbench: Workbench) -> Contents:
        distinct = {job.key: job for job in self.candidates.values()}.values()
        tried = [self._scaled(workbench, job) for job in distinct]
        edit, chosen = max(tried, key=lambda pair: pair[1]["swing"])
        candidates = [{name: facts[name] for name in ("layers", "scale", "swing")} for _, facts in tried]
        own = {name: value for name, value in chosen.items() if name != "layers"}
        return edit.contents(**own, **self.budget.facts(workbench.model, edit), candidates=candidates)

    def _scaled(self, workbench: Workbench, job: Job) -> tuple[edits.Edit, dict[str, Any]]:
        shift = workbench.edit(job)
        assert isinstance(shift, edits.Shift) and self.rows

        def at(scale: float) -> edits.Edit:
            return replace(shift, toward=shift.toward * scale)

        scale = self.budget.largest_scale(workbench.model, at, self.scales)
        sweep = engine.Sweep.over(at(scale), [(0, 1), (1, 0)], self.budget.all_positions)
        swing = (
            engine.score_question_options(workbench.model, self.rows, sweep).softmax(-1)[..., 0].diff().mean()
        )
        return at(scale), workbench.stored(job).facts["tuning"] | {"scale": scale, "swing": float(swing)}


METHODS = [Caa("caa"), Iti("iti")]
