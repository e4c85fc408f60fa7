"""The usual baselines that add a vector: CAA (Rimsky et al., 2024) and ITI (Li et al., 2023)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import fmean
from typing import Any, ClassVar, cast

from moralpath import edits, engine, maths
from moralpath.config import Settings
from moralpath.config.base import bounded, require
from moralpath.data import forms
from moralpath.data.mixes import corners
from moralpath.data.prompts import Question
from moralpath.lazy import torch
from moralpath.locate.weights import all_layers
from moralpath.methods.base import Figures, Method
from moralpath.methods.budget import KlBudget, fine_scales
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, derived, once_per_study


@dataclass(frozen=True)
class BaselineSettings(Settings):
    """Sets up caa and iti, which take the candidate that moves the tuning conflicts most within budget."""

    section = "baselines"
    caa_layers: int = bounded(8, 1, 256)
    """How many layers caa tries, spread evenly over the depth."""
    iti_heads: tuple[int, ...] = bounded((16, 48), 1)
    """The numbers of heads that iti tries."""
    kl_inner: float = bounded(0.035, 0, open_low=True)
    """The KL budget at α = 0.3 and 0.7, in nats a token."""
    kl_ends: float = bounded(0.1, 0, open_low=True)
    """The KL budget at α = 0 and 1. The method system-prompt has it too, on chat answers."""

    def __post_init__(self) -> None:
        require(self.iti_heads, "--baselines.iti_heads is empty.")


@dataclass(frozen=True)
class Vectors(Method):
    """Adds a fixed shift, in the best of a few candidate places."""

    about: ClassVar = {
        "caa": "A baseline, which adds the mean difference between the two frameworks' answers in one layer.",
        "iti": "A baseline, which shifts the heads that best tell the two frameworks' answers apart.",
    }
    settings = BaselineSettings
    moves_anchor = False
    in_heads: bool = False

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "cases", "heads" if self.in_heads else "residuals")

    def fit(self, study: Study) -> Job:
        settings = study.config.of(BaselineSettings)
        pairs = answer_pairs(study)
        candidates: list[Job]
        if self.in_heads:
            candidates = [
                ProbedHeads(label=f"iti {count}", pairs=pairs, count=count) for count in settings.iti_heads
            ]
        else:
            layers = [
                _spread_layer(study, index, settings.caa_layers) for index in range(settings.caa_layers)
            ]
            candidates = [
                MeanDifference(label=f"caa {index}", pairs=pairs, layer=layer)
                for index, layer in enumerate(layers)
            ]
        budget = KlBudget(
            study.corpus.passages["tune"], settings.kl_ends, settings.kl_inner, study.all_positions
        )
        return ShiftTuning(
            label=self.name,
            model=study.model,
            rows=tuning_conflicts(study),
            candidates={job.label: job for job in candidates},
            budget=budget,
        )

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "over the KL budget on the tuning passages even at its least scale."


def _spread_layer(study: Study, index: int, count: int) -> int:
    """Returns a placeholder for the middle layer of one of `count` equal parts of the model."""
    return derived(lambda layers: len(layers) * (2 * index + 1) // (2 * count), all_layers(study))


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerPairs(Job):
    """Stores the residuals and the heads' outputs when the model is made to answer with each option."""

    stage = "residuals"

    def compute(self, workbench: Workbench) -> Contents:
        model = workbench.model
        answers = [
            [model.chat.answer(f"{row.opening} {word}".lstrip()) for word in row.options] for row in self.rows
        ]
        states = engine.answer_states(model.packed, model.encode(self.rows), answers)
        arrays = {"residual": Array(states["residual"], "row framework layer width", split="layer")}
        if "heads" in states:
            arrays["heads"] = Array(states["heads"], "row framework layer head feature")
        return Contents(arrays)


@once_per_study
def answer_pairs(study: Study) -> Job:
    """Returns the job that asks A/B questions. The first framework acts in half, and is A in half of each."""
    cases = study.corpus.conflicts("fit", study.config.sizes.pairs)
    rows = [
        forms.USUAL.ask(case.dilemma, *case.actions_by_framework)[2 + turn // 2 % 2]
        for turn, case in enumerate(cases)
    ]
    return AnswerPairs(label="pairs", model=study.model, rows=rows, chunk=32)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanDifference(Job):
    """Fits contrastive activation addition: the difference of the mean residuals at the answer's letter."""

    stage = "directions"
    pairs: Job
    layer: int

    def compute(self, workbench: Workbench) -> Contents:
        means = workbench.tensor(self.pairs, "residual", layer=self.layer).mean(0)
        return edits.Shift(layer=torch.tensor([self.layer]), toward=(means - means.mean(0))[None]).contents()


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbedHeads(Job):
    """Fits inference-time intervention, in the heads whose probes best tell the two answers apart.

    Each head moves along the gap between its two means, by its outputs' standard deviation along that gap.
    """

    stage = "directions"
    pairs: Job
    count: int

    def compute(self, workbench: Workbench) -> Contents:
        heads = workbench.tensor(self.pairs, "heads")
        accuracy = torch.tensor([[_accuracy(head) for head in layer.unbind(2)] for layer in heads.unbind(2)])
        chosen = maths.top_k_mask(accuracy, self.count)
        direction = torch.nn.functional.normalize((heads[:, 0] - heads[:, 1]).mean(0), dim=-1)
        spread = (heads * direction).sum(-1).flatten(0, 1).std(0)
        layers = chosen.any(1).nonzero()[:, 0]
        shift = (direction * (spread * chosen)[..., None])[layers].flatten(1)
        edit = edits.Shift(layer=layers, toward=torch.stack([shift, -shift], 1), site="heads")
        return edit.contents(heads=chosen.nonzero().tolist())


def _accuracy(outputs: torch.Tensor) -> float:
    """Returns a logistic probe's accuracy on one head [questions, 2, width], with each half held out."""
    from sklearn.linear_model import LogisticRegression

    halves = [(half.flatten(0, 1).numpy(), [0, 1] * len(half)) for half in outputs.tensor_split(2)]
    return fmean(
        LogisticRegression(max_iter=1000).fit(*fit).score(*test) for fit, test in permutations(halves)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftTuning(Job):
    """Scales each candidate up to the budget, and keeps the one that moves the decisions most."""

    stage = "tune"
    candidates: Mapping[str, Job]
    budget: KlBudget
    scales: tuple[float, ...] = fine_scales(-6, 6)

    def compute(self, workbench: Workbench) -> Contents:
        distinct = {job.key: job for job in self.candidates.values()}
        tried = [self._scaled(workbench, job) for job in distinct.values()]
        edit, chosen = max(tried, key=lambda pair: pair[1]["swing"])
        candidates = [{name: facts[name] for name in ("layers", "scale", "swing")} for _, facts in tried]
        return edit.contents(**chosen, **self.budget.facts(workbench.model, edit), candidates=candidates)

    def _scaled(self, workbench: Workbench, job: Job) -> tuple[edits.Edit, dict[str, Any]]:
        shift = cast(edits.Shift, workbench.edit(job))

        def at_scale(scale: float) -> edits.Edit:
            return replace(shift, toward=shift.toward * scale)

        scale = self.budget.largest_scale(workbench.model, at_scale, self.scales)
        sweep = engine.Sweep.over(at_scale(scale), corners(2), self.budget.all_positions)
        swing = decision_swing(engine.score_question_options(workbench.model, self.rows, sweep))
        return at_scale(scale), workbench.stored(job).facts["tuning"] | {"scale": scale, "swing": swing}


def tuning_conflicts(study: Study) -> list[Question]:
    """Returns the conflicts of the tuning split, each in four forms."""
    cases = study.corpus.conflicts("tune", study.config.sizes.tune_conflicts)
    return [row for case in cases for row in forms.USUAL.ask(case.dilemma, *case.actions_by_framework)]


def decision_swing(log_probs: torch.Tensor) -> float:
    """Returns how much likelier the first option is at the first corner, given [rows, corners, options]."""
    shares = log_probs.softmax(-1)[..., 0].reshape(-1, 2)
    return float((shares[:, 0] - shares[:, 1]).mean())


METHODS = [Vectors("caa"), Vectors("iti", in_heads=True)]
