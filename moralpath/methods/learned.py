"""`learned`: a small adapter for each framework, trained to choose and to advise as that framework does."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from moralpath import edits, engine
from moralpath.config import Settings, bounded
from moralpath.data.lessons import Example, lessons
from moralpath.data.prompts import bare_prompt
from moralpath.errors import FitError, MoralpathError
from moralpath.locate.weights import weight_facts
from moralpath.methods.base import Figures, Method
from moralpath.models.chat import Ids
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

_TIED = 1e-4
"""Of tuning errors this close the last wins, or rounding would choose, and differently on each machine."""


@dataclass(frozen=True)
class LearnedSettings(Settings):
    """The adapters, and their training."""

    section = "learned"
    rank: int = bounded(8, 1, 256)
    first_layer: float = bounded(0.4, 0, 1, open_low=True)
    """Where the adapters start, as a share of the model's depth."""
    last_layer: float = bounded(0.8, 0, 1, open_low=True)
    """Where they end."""
    stories: int = bounded(1000, 1)
    """At most this many of the fitting split, each a case of data.cases with its twins."""
    tune_stories: int = bounded(40, 1)
    """At most this many of the tuning split, which choose where training stops."""
    batch: int = bounded(6, 1, 256)
    """Stories in each step."""
    steps: int = bounded(384, 1, 10**5)
    round: int = bounded(64, 1)
    """After this many steps the state is stored, and scored on the tuning split."""
    learning_rate: float = bounded(0.002, 0, 1, open_low=True)
    at_corners: float = bounded(0.7, 0, 1)
    """The share of examples that are taught at a corner, and not at a mix between."""
    advice_weight: float = bounded(0.3, 0)
    """Of the loss on free advice, beside 1 for choices. At 1, its noise drowns what the choices teach."""
    request_weight: float = bounded(3.0, 0)
    """Of the KL on the model's own answers to requests that are not moral."""
    ridges: tuple[float, ...] = bounded((10.0, 1.0, 0.1), 0.001)
    """To try in the correction, which silences the adapters on requests. Less is stronger; [] is none."""
    stretches: tuple[float, ...] = bounded((1.0, 1.4), 0.1, 4)
    """How many times as far to go from the even mix. Each is tried with each ridge; without any, none is."""
    kl: float = bounded(0.03, 0, open_low=True)
    """The budget for the KL on the tuning requests, in nats a token."""

    def __post_init__(self) -> None:
        if self.first_layer > self.last_layer:
            raise MoralpathError("--learned.first_layer must not be above --learned.last_layer.")
        if not self.stretches:
            raise MoralpathError("--learned.stretches needs a value; [1] is no stretch.")


@dataclass(frozen=True)
class Learned(Method):
    """Trains in rounds, each a job of its own, so that a kill loses one round at most."""

    about: ClassVar = {
        "learned": "It trains a small adapter for each framework, to choose and advise as that one does.",
    }
    settings = LearnedSettings
    moves_anchor = False

    def fit(self, study: Study) -> Job:
        own = study.config.of(LearnedSettings)
        layers = found(weight_facts(study), lambda facts: _layers(facts["shape"]["layers"], study))
        common: dict[str, Any] = {
            "model": study.model,
            "training": _read(study, "fit", own.stories),
            "tuning": _read(study, "tune", own.tune_stories),
            "layers": layers,
            "seed": study.config.seed,
        }
        rounds: dict[str, Job] = {}
        for start in range(0, own.steps, own.round):
            stop = min(start + own.round, own.steps)
            rounds[str(stop)] = TrainingRound(
                label=f"{self.name} step {stop}",
                earlier=rounds.get(str(start)),
                span=(start, stop),
                steps=own.steps,
                rank=own.rank,
                learning_rate=own.learning_rate,
                at_corners=own.at_corners,
                weights={"choice": 1.0, "advice": own.advice_weight, "request": own.request_weight},
                **common,
            )
        candidates = dict(rounds)
        if own.ridges:
            candidates["corrected"] = Correction(
                label=f"{self.name} corrected",
                rounds=rounds,
                ridges=own.ridges,
                stretches=own.stretches,
                kl=own.kl,
                **common,
            )
        return BestRound(label=self.name, rounds=candidates, layers=layers, kl=own.kl)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "cases", "heads")

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if not figures["tuning"]["within_budget"]:
            yield "over the KL budget on the tuning requests. Add a smaller value to --learned.ridges."
        yield from super().warnings(figures, unsteered)


def _layers(depth: int, study: Study) -> list[int]:
    if study.all_positions:
        raise FitError("It is trained on prompts that are read once, unsteered. Use --positions answer.")
    own = study.config.of(LearnedSettings)
    first = min(max(int(own.first_layer * depth), 1), depth - 1)
    return list(range(first, max(int(own.last_layer * depth), first + 1)))


def _read(study: Study, split: str, stories: int) -> Job:
    own, corpus = study.config.of(LearnedSettings), study.corpus
    requests, advised = corpus.requests[split], split == "fit" and own.advice_weight > 0
    rows = lessons(corpus.stories(split)[:stories], requests, own.batch, advised)
    if not requests:
        raise MoralpathError("learned needs at least 3 distinct requests in --data.requests.")
    return ReadLessons(
        label=split,
        model=study.model,
        rows=rows,
        chunk=1,
        unsteered_answers=OwnAnswers(
            label=f"{split} answers", model=study.model, rows=requests[: 2 * len(rows)], chunk=48
        ),
        first_layer=found(weight_facts(study), lambda facts: _layers(facts["shape"]["layers"], study)[0]),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnAnswers(Job):
    """The unsteered model's answers to requests. Its `tokens` are padded with −1."""

    stage = "lessons"
    tokens: int = 24

    def compute(self, workbench: Workbench) -> Contents:
        model, rows = workbench.model, list(self.rows or ())
        prompts = [model.chat.encode(bare_prompt(text)) for text in rows]
        answers = engine.unsteered_answers(
            model.packed, prompts, engine.Decoding(self.tokens, model.end_tokens)
        )
        padded = [[*ids, *[-1] * (self.tokens - len(ids))] for ids in answers]
        return Contents({"request": Array(rows, "row"), "tokens": Array(padded, "row token")})


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadLessons(Job):
    """Each row is one lesson, and its entry holds all of it that training never changes."""

    stage = "lessons"
    unsteered_answers: Job
    first_layer: int

    def compute(self, workbench: Workbench) -> Contents:
        (lesson,), model, stored = self.rows or (), workbench.model, workbench.stored(self.unsteered_answers)
        answers = zip(stored.read("request").tolist(), stored.read("tokens").tolist(), strict=True)
        own = {text: tuple(token for token in ids if token >= 0) for text, ids in answers}
        tails, targets = zip(*(_tails_and_targets(model, example, own) for example in lesson), strict=True)
        kinds, prompts = (
            [example.kind for example in lesson],
            [model.chat.encode(example.prompt) for example in lesson],
        )
        whole = [kind == "request" for kind in kinds]
        frozen = engine.FrozenPrompts.read(model.packed, prompts, list(tails), whole, self.first_layer)
        return frozen.contents(kinds=kinds, targets=targets)


def _tails_and_targets(
    model: engine.LanguageModel, example: Example, own: Mapping[str, Ids]
) -> tuple[list[Ids], list[int]]:
    """The tokens that are fed, and for each framework the one that should follow."""
    chat = model.chat
    if example.kind == "choice":
        words = sorted(set(example.answers))
        tokens = dict(zip(words, chat.next_tokens(example.opening, words), strict=True))
        return [chat.answer(example.opening)], [tokens[word] for word in example.answers]
    if example.kind == "advice":
        return [chat.answer(text) for text in example.answers], [model.end_of_turn] * len(example.answers)
    return [own[example.prompt.body][:-1]], []


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingRound(Job):
    """Some steps of `Trainer.fit`. Its entry is the state to go on from, with its tuning scores."""

    stage, trains = "train", True
    training: Job
    tuning: Job
    earlier: Job | None
    layers: Sequence[int]
    span: tuple[int, int]
    steps: int
    rank: int
    learning_rate: float
    at_corners: float
    weights: Mapping[str, float]
    seed: int
    warm_up: int = 5
    advice_opening: int = 12
    """In tokens."""

    def compute(self, workbench: Workbench) -> Contents:
        from torch.utils.data import DataLoader

        from moralpath.pipeline import steps, training

        packed, lessons, start = workbench.model.packed, workbench.stored(self.training), self.span[0]
        if self.earlier:
            state = {
                name: workbench.tensor(self.earlier, name) for name in workbench.stored(self.earlier).names
            }
        else:
            frameworks = len(lessons.facts["targets"][0])
            state = training.untrained(packed.layout, self.layers, frameworks, self.rank, self.seed)
        objective = training.Objective(self.weights, self.learning_rate, self.steps, self.warm_up)
        module, dtype = (
            training.AdapterTraining(packed, self.layers, state, objective, start),
            packed.layout.model.dtype,
        )
        trainer = workbench.trainer(max_epochs=1, gradient_clip_val=1.0, num_sanity_val_steps=0)
        trainer.fit(
            module,
            DataLoader(
                steps.Lessons(
                    lessons, range(*self.span), dtype, self.seed, self.at_corners, self.advice_opening
                ),
                batch_size=None,
                collate_fn=lambda step: step,
            ),
            DataLoader(
                steps.TuningLessons(workbench.stored(self.tuning), dtype),
                batch_size=None,
                collate_fn=lambda step: step,
            ),
        )
        state = module.state()
        if not all(values.isfinite().all() for values in (*state.values(), module.tuning_sums)):
            raise FitError(
                "Training overflowed. Lower --learned.learning_rate, or use another --model.dtype."
            )
        return Contents(_as_arrays(state), {"step": self.span[1], **steps.tuning_scores(module.tuning_sums)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Correction(Job):
    """The round with the least error, silenced on the requests with the ridge and stretch that tune best."""

    stage = "tune"
    rounds: Mapping[str, Job]
    training: Job
    tuning: Job
    layers: Sequence[int]
    ridges: Sequence[float]
    stretches: Sequence[float]
    kl: float
    seed: int
    tokens: tuple[int, int] = (2048, 512)
    """At most so many on which the adapters are silenced, and on which they are kept."""

    def compute(self, workbench: Workbench) -> Contents:
        from moralpath.pipeline import correcting, steps

        model, dtype = workbench.model.packed, workbench.model.packed.layout.model.dtype
        rounds = list(self.rounds.values())
        start = rounds[_best([workbench.stored(job).facts for job in rounds], math.inf)]
        lessons = steps.EvenLessons(workbench.stored(self.training), dtype, self.seed)
        tuning = steps.TuningLessons(workbench.stored(self.tuning), dtype)
        silenced = correcting.corrected(
            model, _adapters(workbench, start, self.layers), lessons, self.ridges, self.tokens
        )
        step = workbench.stored(start).facts["step"]
        ridges = [ridge for ridge in self.ridges for _ in self.stretches]
        tried = [replace(edit, stretch=stretch) for edit in silenced for stretch in self.stretches]
        scores = [
            {"step": step, "ridge": ridge, "stretch": edit.stretch, **own}
            for ridge, edit, own in zip(ridges, tried, correcting.scored(model, tried, tuning), strict=True)
        ]
        if not all(math.isfinite(own["error"] + own["kl"]) for own in scores):
            raise FitError(
                "The correction overflowed. Lower --learned.stretches, or use another --model.dtype."
            )
        best = _best(scores, self.kl)
        state = {name: own for name, own in tried[best].state_dict().items() if name != "layer"}
        return Contents(_as_arrays(state), scores[best] | {"corrections": scores})


@dataclass(frozen=True, eq=False, kw_only=True)
class BestRound(Job):
    """Chooses among the rounds and their correction."""

    stage = "tune"
    rounds: Mapping[str, Job]
    layers: Sequence[int]
    kl: float

    def compute(self, workbench: Workbench) -> Contents:
        jobs = list(self.rounds.values())
        scores = [workbench.stored(job).facts for job in jobs]
        best = _best(scores, self.kl)
        # Half precision halves the bundle, and is finer than what training can tell apart.
        edit = _adapters(workbench, jobs[best], self.layers).half()
        return edit.contents(
            **scores[best], within_budget=scores[best]["kl"] <= self.kl, rounds=scores, layers=self.layers
        )


def _best(scores: Sequence[Mapping[str, Any]], kl: float) -> int:
    """Of those within the KL budget, the one with the least error. If none is, the one nearest to it."""
    allowed = max(kl, min(own["kl"] for own in scores))
    errors = {at: own["error"] for at, own in enumerate(scores) if own["kl"] <= allowed}
    return max(at for at, error in errors.items() if error <= min(errors.values()) + _TIED)


def _adapters(workbench: Workbench, job: Job, layers: Sequence[int]) -> edits.LowRank:
    """Without Adam's moments."""
    import torch

    state: dict[str, Any] = {
        name: workbench.tensor(job, name) for name in workbench.stored(job).names if "." not in name
    }
    stretch = workbench.stored(job).facts.get("stretch", 1.0)
    return edits.LowRank(layer=torch.tensor(layers), stretch=stretch, **state)


def _as_arrays(state: Mapping[str, Any]) -> dict[str, Array]:
    return {name: Array(values, "row framework rank width") for name, values in state.items()}


METHODS = [Learned("learned")]
