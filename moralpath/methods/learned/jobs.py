"""The jobs of `learned`, in running order. Each imports what needs torch only once it runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from moralpath import edits, engine
from moralpath.data.prompts import bare_prompt
from moralpath.errors import FitError
from moralpath.lazy import torch
from moralpath.methods.learned.settings import Hyperparameters
from moralpath.pipeline import Array, Contents, Job, Workbench
from stores import Stored

# Errors this close count as equal, so that rounding does not pick a different checkpoint on each machine.
TIE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class RequestAnswers(Job):
    """Stores the unsteered model's answers to requests, as tokens that are padded with −1."""

    stage = "lessons"
    max_tokens: int = 24

    def compute(self, workbench: Workbench) -> Contents:
        model = workbench.model
        prompts = [model.chat.encode(bare_prompt(request)) for request in self.rows]
        decoding = engine.Decoding(self.max_tokens, model.end_tokens)
        answers = engine.unsteered_answers(model.packed, prompts, decoding)
        padded = [list(ids) + [-1] * (self.max_tokens - len(ids)) for ids in answers]
        return Contents({"request": Array(list(self.rows), "row"), "tokens": Array(padded, "row token")})


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedBatches(Job):
    """Stores all that training never changes of a batch. Each row is one batch, and has its own entry."""

    stage = "lessons"
    version = 3
    answers: Job
    first_layer: int

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.methods.learned.encoding import encode_batch, tokenise

        stored = workbench.stored(self.answers)
        padded = zip(stored.read("request").tolist(), stored.read("tokens"), strict=True)
        answers = {request: tuple(tokens[tokens >= 0].tolist()) for request, tokens in padded}
        examples = [tokenise(workbench.model, example, answers) for example in self.rows[0]]
        return encode_batch(workbench.model.packed, examples, self.first_layer)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingRound(Job):
    """Runs `Trainer.fit` for the steps in `span`, and stores a checkpoint with its tuning scores."""

    stage = "train"
    version = 3
    trains = True
    fit_batches: Job
    tune_batches: Job
    previous: Job | None
    span: tuple[int, int]
    hyperparameters: Hyperparameters

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.methods.learned.training import AdapterTraining

        settings = self.hyperparameters
        batches = workbench.stored(self.fit_batches), workbench.stored(self.tune_batches)
        previous = workbench.stored(self.previous) if self.previous else None
        module = AdapterTraining(workbench.model.packed, settings, *batches, range(*self.span), previous)
        trainer = workbench.trainer(
            max_epochs=1, gradient_clip_val=settings.max_norm, num_sanity_val_steps=0, log_every_n_steps=1
        )
        trainer.fit(module)
        arrays = module.checkpoint()
        # Every rank has the same weights and scores, so all of them raise or none does.
        if not (_are_finite(module.scores) and all(array.isfinite().all() for array in arrays.values())):
            raise FitError(
                "Training overflowed. Lower --learned.learning_rate, or use another --model.dtype."
            )
        return _contents(arrays, {"step": self.span[1], **module.scores})


@dataclass(frozen=True, eq=False, kw_only=True)
class Correction(Job):
    """Silences the round with the least error on requests, with the ridge and the stretch that tune best."""

    stage = "tune"
    fit_batches: Job
    tune_batches: Job
    rounds: Mapping[str, Job]
    layers: Sequence[int]
    ridges: Sequence[float]
    stretches: Sequence[float]
    kl_budget: float
    seed: int
    silenced_tokens: int = 2048
    kept_tokens: int = 512
    tie_tolerance: float = TIE_TOLERANCE

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.methods.learned.correction import correct, even_samples, record_inputs, score_edits

        model = workbench.model.packed
        rounds = list(map(workbench.stored, self.rounds.values()))
        start = rounds[best_index([stored.facts for stored in rounds], math.inf, self.tie_tolerance)]
        trained = _read_edit(start, self.layers)
        batches = workbench.stored(self.fit_batches)
        requests = even_samples(model, batches, self.seed, moral=False)
        dilemmas = even_samples(model, batches, self.seed, moral=True)
        silenced = record_inputs(model, trained, requests, self.silenced_tokens)
        kept = record_inputs(model, trained, dilemmas, self.kept_tokens)
        corrected = correct(trained, silenced, kept, self.ridges)
        candidates = {
            (ridge, stretch): replace(corrected[ridge], stretch=stretch)
            for ridge, stretch in product(self.ridges, self.stretches)
        }
        scores = score_edits(model, list(candidates.values()), workbench.stored(self.tune_batches))
        if not all(map(_are_finite, scores)):
            raise FitError(
                "The correction overflowed. Lower --learned.stretches, or use another --model.dtype."
            )
        results = [
            {"step": start.facts["step"], "ridge": ridge, "stretch": stretch, **score}
            for (ridge, stretch), score in zip(candidates, scores, strict=True)
        ]
        best = results[best_index(results, self.kl_budget, self.tie_tolerance)]
        weights = corrected[best["ridge"]].state_dict()
        del weights["layer"]
        return _contents(weights, best | {"corrections": results})


@dataclass(frozen=True, eq=False, kw_only=True)
class BestRound(Job):
    """Chooses among the rounds and their correction, and stores the fitted edit."""

    stage = "tune"
    candidates: Mapping[str, Job]
    layers: Sequence[int]
    kl_budget: float

    def compute(self, workbench: Workbench) -> Contents:
        candidates = list(map(workbench.stored, self.candidates.values()))
        scores = [stored.facts for stored in candidates]
        best = candidates[best_index(scores, self.kl_budget, TIE_TOLERANCE)]
        # Half precision halves the bundle, and is finer than what training can tell apart.
        edit = _read_edit(best, self.layers).half()
        within_budget = best.facts["kl"] <= self.kl_budget
        return edit.contents(**best.facts, within_budget=within_budget, rounds=scores, layers=self.layers)


def best_index(scores: Sequence[Mapping[str, Any]], kl_budget: float, tolerance: float) -> int:
    """Returns the last candidate with the least error within the budget, or else that with the least KL."""
    allowed_kl = max(kl_budget, min(score["kl"] for score in scores))
    errors = {index: score["error"] for index, score in enumerate(scores) if score["kl"] <= allowed_kl}
    return max(index for index, error in errors.items() if error <= min(errors.values()) + tolerance)


def _read_edit(stored: Stored, layers: Sequence[int]) -> edits.LowRank:
    from moralpath.methods.learned.training import read_weights

    stretch = stored.facts.get("stretch", 1.0)  # Only the correction has one.
    return edits.LowRank(layer=torch.tensor(layers), stretch=stretch, **read_weights(stored))


def _contents(tensors: Mapping[str, torch.Tensor], facts: Mapping[str, Any]) -> Contents:
    return Contents({name: Array(tensors[name], "row framework rank width") for name in tensors}, facts)


def _are_finite(scores: Mapping[str, float]) -> bool:
    return all(map(math.isfinite, scores.values()))
