"""The method `learned`, which trains a low-rank adapter for each framework to choose and advise as it does.

`examples` turns cases into batches, and `encoding` caches what training never changes of each. `sampling`
draws a step's mixes, `training` is the LightningModule with its `losses`, and `correction` then keeps the
adapters out of other conversations. `jobs` makes these cached jobs. Only this module and those that it
imports do without torch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import mode
from typing import Any, ClassVar

from moralpath.errors import FitError
from moralpath.locate.weights import weight_facts
from moralpath.methods.base import Figures, Method
from moralpath.methods.learned import jobs
from moralpath.methods.learned.examples import make_batches
from moralpath.methods.learned.settings import Hyperparameters, LearnedSettings
from moralpath.pipeline import Job, Study, derived, found

__all__ = ["METHODS", "LearnedSettings"]


@dataclass(frozen=True)
class Learned(Method):
    """Trains in rounds, each a job of its own, so that a kill loses one round at most."""

    about: ClassVar = {
        "learned": "It trains a small adapter for each framework, to choose and advise as that one does.",
    }
    settings = LearnedSettings
    moves_anchor = False

    def fit(self, study: Study) -> Job:
        settings = study.config.of(LearnedSettings)
        layers = found(weight_facts(study), partial(_adapted_layers, study))
        inputs: dict[str, Any] = {
            "model": study.model,
            "fit_batches": _encoding_job(study, "fit", settings.stories, layers),
            "tune_batches": _encoding_job(study, "tune", settings.tune_stories, layers),
        }
        hyperparameters = derived(partial(_hyperparameters, study), layers)
        candidates: dict[str, Job] = {}
        for start, stop in _round_spans(settings):
            candidates[str(stop)] = jobs.TrainingRound(
                label=f"{self.name} step {stop}",
                previous=candidates.get(str(start)),
                span=(start, stop),
                hyperparameters=hyperparameters,
                **inputs,
            )
        if settings.ridges:
            candidates["corrected"] = jobs.Correction(
                label=f"{self.name} corrected",
                rounds=dict(candidates),
                layers=layers,
                ridges=settings.ridges,
                stretches=settings.stretches,
                kl_budget=settings.kl,
                seed=study.config.seed,
                **inputs,
            )
        return jobs.BestRound(label=self.name, candidates=candidates, layers=layers, kl_budget=settings.kl)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("cases", "heads")

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "over the KL budget on the tuning requests. A higher --learned.request_weight may cure it."


def _round_spans(settings: LearnedSettings) -> Iterator[tuple[int, int]]:
    """Yields the step at which each round starts and stops. None spans two cycles, so more can be added."""
    for cycle in range(settings.cycles):
        end = (cycle + 1) * settings.steps
        for start in range(end - settings.steps, end, settings.round):
            yield start, min(start + settings.round, end)


def _adapted_layers(study: Study, facts: Mapping[str, Any]) -> list[int]:
    """Returns the layers in the settings' range that have heads and one shape, or else the nearest such."""
    if study.all_positions:
        raise FitError("It is trained on prompts that are read once, unsteered. Use --positions answer.")
    settings, depth = study.config.of(LearnedSettings), facts["shape"]["layers"]
    first = min(max(int(settings.first_layer * depth), 1), depth - 1)
    wanted = range(first, max(int(settings.last_layer * depth), first + 1))
    # A store may hold no widths, and then its model's layers are all alike.
    widths = {layer: width for layer, width in facts.get("ffn_widths", ()) if layer} or dict.fromkeys(wanted)
    in_range = {layer: width for layer, width in widths.items() if layer in wanted}
    usual_width = mode(in_range.values()) if in_range else None
    alike = [layer for layer, width in in_range.items() if width == usual_width]
    return alike or [min(widths, key=lambda layer: abs(layer - first))]


def _hyperparameters(study: Study, layers: list[int]) -> Hyperparameters:
    settings = study.config.of(LearnedSettings)
    return Hyperparameters(
        layers=layers,
        frameworks=len(study.corpus.names),
        rank=settings.rank,
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        at_corners=settings.at_corners,
        loss_weights={
            "choice": 1.0,
            "bias": settings.bias_weight,
            "advice": settings.advice_weight,
            "request": settings.request_weight,
        },
        seed=study.config.seed,
    )


def _encoding_job(study: Study, split: str, max_stories: int, layers: list[int]) -> Job:
    """Returns the job that runs a split's prompts through the model and caches their keys and values."""
    settings = study.config.of(LearnedSettings)
    requests = study.corpus.requests[split]
    include_advice = split == "fit" and settings.advice_weight > 0
    batches = make_batches(
        study.corpus.stories(split)[:max_stories], requests, settings.batch, include_advice
    )
    used_requests = requests[: len(study.corpus.names) * len(batches)]
    answers = jobs.RequestAnswers(label=f"{split} answers", model=study.model, rows=used_requests, chunk=48)
    return jobs.EncodedBatches(
        label=split,
        model=study.model,
        rows=batches,
        chunk=1,
        answers=answers,
        first_layer=derived(min, layers),
    )


METHODS = [Learned("learned")]
