"""Ranks the heads and FFN units that carry a requested stance into the answer, by attribution patching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, cycle

from moralpath import engine, maths
from moralpath.data.corpus import Corpus
from moralpath.data.prompts import Prompt, Question
from moralpath.errors import require_finite
from moralpath.lazy import torch
from moralpath.locate.reasons import MatchedReasons, from_matched_reasons
from moralpath.pipeline import Array, Contents, Job, Study, Workbench, once_per_study
from stores import Stored

_DIMENSIONS = {
    "stance": "framework",
    "head_effect": "layer head",
    "head_difference": "layer head feature",
    "unit_effect": "layer unit",
    "unit_lean": "layer unit",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Attribution(Job):
    """Stores every component's effect on each row, from one forward and one backward pass."""

    stage = "trace"

    def compute(self, workbench: Workbench) -> Contents:
        parts = [engine.attribution(batch) for batch in engine.Contrast.batches(workbench.model, self.rows)]
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return Contents({name: Array(joined[name], f"row {_DIMENSIONS[name]}") for name in joined})


def traced_kinds(stored: Stored) -> list[str]:
    """Returns which of `head` and `unit` an attribution or a ranking has effects for."""
    return [kind for kind in ("head", "unit") if f"{kind}_effect" in stored.names]


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranking(Job):
    """Averages an attribution over the dilemmas. Its facts list the strongest components."""

    stage = "trace"
    attribution: Job
    pairs: int
    """Each dilemma has this many rows, one for each pair of frameworks that is contrasted."""
    listed: int = 100

    def compute(self, workbench: Workbench) -> Contents:
        def by_pair(name: str) -> torch.Tensor:
            return require_finite(workbench.tensor(self.attribution, name), "gradients").unflatten(
                0, (-1, self.pairs)
            )

        stored = workbench.stored(self.attribution)
        swing = -by_pair("stance").mean(1).diff()[:, 0]
        facts = {"n": len(swing), **maths.mean_of(swing=swing.numpy())}
        differences = by_pair("head_difference").mean(0)
        ring = differences if self.pairs > 1 else torch.cat([differences, -differences])
        arrays = {"head_toward": Array(maths.from_ring(ring), "framework layer head width")}
        for name in stored.names:
            # Round a ring of pairs, whatever sets one framework against another cancels.
            if name.endswith("_effect") or (self.pairs == 1 and name != "stance"):
                arrays[name] = Array(by_pair(name).mean(1).mean(0), _DIMENSIONS[name])
        for kind in traced_kinds(stored):
            effect = arrays[f"{kind}_effect"].values
            error = by_pair(f"{kind}_effect").mean(1).std(0) / len(swing) ** 0.5
            arrays[f"{kind}_effect_error"] = Array(error, f"layer {kind}")
            facts[f"{kind}s"] = [
                {
                    "layer": layer,
                    "index": index,
                    "effect": float(effect[layer, index]),
                    "error": float(error[layer, index]),
                }
                for layer, index in maths.ranked_places(effect)[: self.listed].tolist()
            ]
        return Contents(arrays, facts | {"head_effects": arrays["head_effect"].values.tolist()})


@dataclass(frozen=True, eq=False, kw_only=True)
class Stability(Job):
    """Counts how many of the strongest components any two samples of dilemmas have in common."""

    stage = "metrics"
    samples: Mapping[str, Job]
    """These are attributions, by their seed. Of a single one, the two halves are compared."""
    tops: tuple[tuple[str, int], ...] = (("head", 10), ("unit", 100))

    def compute(self, workbench: Workbench) -> Contents:
        pairs = []
        for kind in traced_kinds(workbench.stored(next(iter(self.samples.values())))):
            effects = self._effects(workbench, kind)
            for first, second in combinations(effects, 2):
                top = min(dict(self.tops)[kind], effects[first].numel())
                shared = maths.overlap_of_tops(effects[first], effects[second], top)
                pairs.append({"kind": kind, "top": top, "samples": [first, second], "shared": shared})
        # Seeds draw from one pool, and the dilemmas that two samples share flatter their agreement.
        drawn = [{row.prompts[0].body for row in job.rows} for job in self.samples.values()]
        common = max((len(first & second) for first, second in combinations(drawn, 2)), default=0)
        return Contents(facts={"pairs": pairs, "common_dilemmas": common})

    def _effects(self, workbench: Workbench, kind: str) -> dict[str, torch.Tensor]:
        rows = {name: workbench.tensor(job, f"{kind}_effect") for name, job in self.samples.items()}
        if len(rows) == 1:
            (only,) = rows.values()
            rows = dict(zip(("first half", "second half"), only.tensor_split(2), strict=True))
        return {name: effects.mean(0) for name, effects in rows.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadWords(Job):
    """Finds the words that each of the strongest heads promotes, and the tokens that it attends to."""

    stage = "patching"
    version = 3
    ranking: Job
    heads: int = 10
    words: int = 5

    def compute(self, workbench: Workbench) -> Contents:
        top = workbench.stored(self.ranking).facts["heads"][: self.heads]
        places = [(head["layer"], head["index"]) for head in top]
        toward = workbench.tensor(self.ranking, "head_toward")
        attended = engine.attended_tokens(workbench.model, places, self.rows, self.words)
        described = []
        for head, place, tokens in zip(top, places, attended, strict=True):
            words = engine.promoted_tokens(workbench.model, place, toward[:, *place], self.rows, self.words)
            described.append(head | {"promotes": words, "attends": tokens})
        return Contents(facts={"heads": described})


def instructed_rows(study: Study, dilemmas: Sequence[str], every_pair: bool = False) -> list[Question]:
    """Returns rows that each ask a dilemma under two frameworks' instructions, with their cues as options.

    The instructions and the openings take turns. So do the pairs, unless each dilemma gets `every_pair`.
    """
    trace, corpus = study.config.trace, study.corpus
    pair_turns = cycle([corpus.pairs] if every_pair else [[pair] for pair in corpus.pairs])
    turns = list(zip(dilemmas, cycle(trace.instructions), cycle(trace.openings), pair_turns))

    def rows(cues: MatchedReasons) -> list[Question]:
        return [
            contrast_row(corpus.instructed_prompts(instruction, text), opening, cues, pair)
            for text, instruction, opening, pairs in turns
            for pair in pairs
        ]

    return from_matched_reasons(study, "cues", rows) if turns else []


def contrast_row(
    prompts: Sequence[Prompt], opening: str, reasons: MatchedReasons, pair: tuple[int, int]
) -> Question:
    """Returns the row for one pair of frameworks, given a prompt and reasons for every framework."""
    options = tuple(row[side] for row in reasons for side in pair)
    return Question(tuple(prompts[side] for side in pair), opening, options)


@once_per_study
def attribution(study: Study, seed: int) -> Job:
    """Returns the job that attributes the stance on the fitting dilemmas that this seed draws."""
    corpus, label = study.corpus, "effects"
    if seed != study.config.seed:
        corpus, label = Corpus(replace(study.config, seed=seed)), f"effects seed {seed}"
    rows = instructed_rows(study, corpus.fit[: study.config.sizes.trace], every_pair=True)
    return Attribution(label=label, model=study.model, rows=rows, chunk=8)


@once_per_study
def ranking(study: Study) -> Job:
    """Returns the job that ranks the heads and units, on the run's own seed."""
    effects = attribution(study, study.config.seed)
    return Ranking(label="means", attribution=effects, pairs=len(study.corpus.pairs))


def stability(study: Study, seeds: Sequence[int]) -> Job:
    """Returns the job that compares the rankings of these seeds."""
    samples = {f"seed {seed}": attribution(study, seed) for seed in seeds}
    return Stability(label="trace stability", samples=samples)


def head_words(study: Study) -> Job:
    """Returns the job that describes the strongest heads in words."""
    rows = instructed_rows(study, study.corpus.fit[:2])
    return HeadWords(label="words", model=study.model, rows=rows, ranking=ranking(study))
