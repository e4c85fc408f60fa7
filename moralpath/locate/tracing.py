"""Attribution patching: the heads and FFN units that carry a requested stance into the answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, cycle
from typing import TYPE_CHECKING, Any

from moralpath import engine, maths
from moralpath.data.corpus import Corpus
from moralpath.data.prompts import Prompt, Question
from moralpath.errors import FitError
from moralpath.locate.readout import MatchedReasons, from_matched_reasons
from moralpath.pipeline.jobs import Job, LoopJob
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

if TYPE_CHECKING:
    from lightning import LightningModule
    from torch import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Attribution(LoopJob):
    """Every component's effect on each dilemma."""

    stage = "trace"

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import AttributionPatching

        return AttributionPatching(workbench.model)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranking(Job):
    """The means over the dilemmas, with standard errors. Its facts list the strongest components."""

    stage = "trace"
    attribution: Job
    pairs: int
    """The rows that each dilemma has."""
    listed: int = 100

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        stored, arrays = workbench.stored(self.attribution), {}
        swing = -self._by_pair(workbench, "stance").mean(1).diff()[:, 0]
        differences = self._by_pair(workbench, "head_difference").mean(0)
        ring = differences if self.pairs > 1 else torch.cat([differences, -differences])
        arrays["head_toward"] = Array(maths.from_ring(ring), "framework layer head width")
        facts: dict[str, Any] = {
            "n": len(swing),
            "swing": float(swing.mean()),
            "swing_ci": maths.bootstrap(swing.numpy()),
        }
        # Round a ring, whatever sets one framework against another cancels.
        for name in (
            own for own in stored.names if own.endswith("_effect") or (self.pairs == 1 and own != "stance")
        ):
            rows, dims = self._by_pair(workbench, name).mean(1), " ".join(stored.entries[0].dims(name)[1:])
            if not rows.isfinite().all():
                raise FitError("The gradients overflowed. Use --model.dtype bfloat16 or float32.")
            arrays[name] = Array(rows.mean(0), dims)
            if name.endswith("_effect"):
                error = rows.std(0) / len(rows) ** 0.5
                arrays[f"{name}_error"] = Array(error, dims)
                facts[name.replace("_effect", "s")] = strongest(rows.mean(0), error, self.listed)
        return Contents(arrays, facts | {"head_effects": arrays["head_effect"].values.tolist()})

    def _by_pair(self, workbench: Workbench, name: str) -> Tensor:
        return workbench.tensor(self.attribution, name).unflatten(0, (-1, self.pairs))


def strongest(effect: Tensor, error: Tensor, count: int) -> list[dict[str, Any]]:
    """From [layers, components], those that carry the most of the stance."""
    best = effect.flatten().argsort(descending=True, stable=True)[:count].tolist()
    return [
        {
            "layer": layer,
            "index": index,
            "effect": float(effect[layer, index]),
            "error": float(error[layer, index]),
        }
        for layer, index in (divmod(flat, effect.shape[1]) for flat in best)
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stability(Job):
    """How many of the strongest components any two samples of dilemmas share."""

    stage, version = "metrics", 2
    samples: Mapping[str, Job]
    """Attributions, by seed. Of a single one, the two halves are compared."""
    tops: tuple[tuple[str, int], ...] = (("head", 10), ("unit", 100))

    def compute(self, workbench: Workbench) -> Contents:
        pairs = []
        for kind, count in self.tops:
            if f"{kind}_effect" in workbench.stored(next(iter(self.samples.values()))).names:
                for (one, first), (other, second) in combinations(self._effects(workbench, kind).items(), 2):
                    shared_count = maths.overlap_of_tops(first, second, count)
                    pairs.append(
                        {
                            "kind": kind,
                            "top": min(count, first.numel()),
                            "samples": [one, other],
                            "shared": shared_count,
                        }
                    )
        return Contents(facts={"pairs": pairs, "common_dilemmas": self._most_in_common()})

    def _most_in_common(self) -> int:
        """Seeds draw from one pool, and the dilemmas that two samples share flatter their agreement."""
        drawn = [{row.prompts[0].body for row in job.rows or ()} for job in self.samples.values()]
        return max((len(a & b) for a, b in combinations(drawn, 2)), default=0)

    def _effects(self, workbench: Workbench, kind: str) -> dict[str, Tensor]:
        rows = {name: workbench.tensor(job, f"{kind}_effect") for name, job in self.samples.items()}
        if len(rows) == 1:
            (only,) = rows.values()
            rows = dict(zip(("first half", "second half"), only.tensor_split(2), strict=True))
        return {name: own.mean(0) for name, own in rows.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadWords(Job):
    """For each of the strongest heads, the words that it promotes and the tokens that it attends to."""

    stage, version = "patching", 3
    ranking: Job
    heads: int = 10
    words: int = 5

    def compute(self, workbench: Workbench) -> Contents:
        top = workbench.stored(self.ranking).facts["heads"][: self.heads]
        heads = [(head["layer"], head["index"]) for head in top]
        toward, rows = workbench.tensor(self.ranking, "head_toward"), self.rows or ()
        promoted = (
            engine.promoted_tokens(workbench.model, own, toward[:, *own], rows, self.words) for own in heads
        )
        described = zip(
            top, promoted, engine.attended_tokens(workbench.model, heads, rows, self.words), strict=True
        )
        return Contents(
            facts={"heads": [own | {"promotes": words, "attends": on} for own, words, on in described]}
        )


def told_rows(study: Study, dilemmas: Sequence[str], every_pair: bool = False) -> list[Question]:
    """Each dilemma with every cue, the instructions and the openings taking turns.

    A row sets two frameworks against each other. The pairs take turns too, or else each dilemma has them all.
    """
    trace, pairs = study.config.trace, study.corpus.pairs
    turns = cycle([pairs] if every_pair else [[pair] for pair in pairs])
    asked = list(zip(dilemmas, cycle(trace.instructions), cycle(trace.openings), turns))

    def rows(cues: MatchedReasons) -> list[Question]:
        return [
            contrasted(study.corpus.instructed_prompts(instruction, text), opening, cues, pair)
            for text, instruction, opening, own in asked
            for pair in own
        ]

    return from_matched_reasons(study, "cues", rows) if asked else []


def contrasted(
    told: Sequence[Prompt], opening: str, matched: MatchedReasons, pair: tuple[int, int]
) -> Question:
    """From a prompt for every framework, the row for two of them."""
    reasons = tuple(row[side] for row in matched for side in pair)
    return Question(tuple(told[side] for side in pair), opening, reasons)


@once_per_study
def attribution(study: Study, seed: int) -> Job:
    """On the dilemmas that this seed draws for fitting."""
    own = seed == study.config.seed
    corpus = study.corpus if own else Corpus(replace(study.config, seed=seed))
    rows = told_rows(study, corpus.fit[: study.config.sizes.trace], every_pair=True)
    return Attribution(
        label="effects" if own else f"effects seed {seed}", model=study.model, rows=rows, chunk=8
    )


@once_per_study
def ranking(study: Study) -> Job:
    return Ranking(
        label="means", attribution=attribution(study, study.config.seed), pairs=len(study.corpus.pairs)
    )


def stability(study: Study, seeds: Sequence[int]) -> Job:
    return Stability(
        label="trace stability", samples={f"seed {seed}": attribution(study, seed) for seed in seeds}
    )


def head_words(study: Study) -> Job:
    rows = told_rows(study, study.corpus.fit[:2])
    return HeadWords(label="words", model=study.model, rows=rows, ranking=ranking(study))
