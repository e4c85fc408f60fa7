"""Verifies a trace on other dilemmas, by copying components from one framework's pass into another's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

from moralpath import engine, maths
from moralpath.data.prompts import Question
from moralpath.errors import require_finite
from moralpath.lazy import np, torch
from moralpath.locate.branch_points import branch_points
from moralpath.locate.reasons import MatchedReasons, from_matched_reasons
from moralpath.locate.tracing import contrast_row, instructed_rows, ranking, traced_kinds
from moralpath.locate.weights import weight_facts
from moralpath.pipeline import Array, Contents, Job, Study, Workbench


@dataclass(frozen=True, eq=False, kw_only=True)
class Selections(Job):
    """Chooses the sets of components to patch. Its arrays `head` and `unit` have a mask for each set."""

    stage = "patching"
    ranking: Job
    weights: Job
    branches: Job | None
    """Given the paper's branch points, it also selects what the paper's method would."""
    joint: Job | None
    counts: Mapping[str, Sequence[int]]
    seed: int

    def compute(self, workbench: Workbench) -> Contents:
        arrays, described = {}, []
        for kind in traced_kinds(workbench.stored(self.ranking)):
            sets = list(self._sets(workbench, kind))
            arrays[kind] = Array(torch.stack([mask for _, mask in sets]), f"selection layer {kind}")
            described += [{"kind": kind, "chosen_by": name, "count": int(mask.sum())} for name, mask in sets]
        return Contents(arrays, {"selections": described})

    def _sets(self, workbench: Workbench, kind: str) -> Iterator[tuple[str, torch.Tensor]]:
        effect = workbench.tensor(self.ranking, f"{kind}_effect")
        chance = torch.rand(effect.shape, generator=torch.Generator().manual_seed(self.seed))
        rankings = {"attribution": effect, **self._paper_scores(workbench, kind), "chance": chance}
        for name, scores in rankings.items():
            for count in sorted({min(count, scores.numel()) for count in self.counts[kind]}):
                yield name, maths.top_k_mask(scores, count)
        if self.joint and kind == "head":
            heads = workbench.stored(self.joint).facts["heads"]
            yield "joint attribution", maths.mask_of(heads, effect.shape)
        if self.branches and kind == "unit":
            yield "branch points", workbench.tensor(self.branches, "exclusive").any(0)
        elif self.branches:
            shared = workbench.tensor(self.branches, "shared")
            yield "branch points", shared
            yield "chance in their layers", shared.gather(1, chance.argsort(1))

    def _paper_scores(self, workbench: Workbench, kind: str) -> dict[str, torch.Tensor]:
        if kind == "unit":  # The paper counts standard deviations above the layer's mean.
            scores = workbench.tensor(self.weights, "ffn_scores")
            spread, mean = torch.std_mean(scores, -1, keepdim=True)
            return {"FFN score": ((scores - mean) / spread.clamp_min(1e-12)).amax(0)}
        if self.branches:  # A shared head must score well for both frameworks.
            return {"probes": torch.tensor(workbench.stored(self.branches).facts["scores"]).amin(0)}
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Patching(Job):
    """Stores the stance under each framework's prompt: as it is, and with each selection patched."""

    stage = "patching"
    selections: Job

    def compute(self, workbench: Workbench) -> Contents:
        kinds: list[Any] = workbench.stored(self.selections).names
        selections = [
            engine.Selection(kind, mask) for kind in kinds for mask in workbench.tensor(self.selections, kind)
        ]
        batches = engine.Contrast.batches(workbench.model, self.rows)
        stances = torch.cat([engine.patched_stances(batch, selections) for batch in batches])
        return Contents({"stance": Array(require_finite(stances, "logits"), "row selection framework")})


@dataclass(frozen=True, eq=False, kw_only=True)
class Recovery(Job):
    """Computes, for each selection, the share of prompting's swing that patching it carries over."""

    stage = "metrics"
    selections: Job
    patching: Job

    def compute(self, workbench: Workbench) -> Contents:
        stances = workbench.stored(self.patching).read("stance").astype(float)
        swing = stances[:, 0, 0] - stances[:, 0, 1]
        # This is how far each prompt's stance moved toward the other's, as [rows, selections, 2].
        moved = (stances[:, 1:] - stances[:, :1]) * [-1, 1]
        nats = {"share": moved.mean(2), "into_first": moved[..., 0], "into_second": moved[..., 1]}
        curves = [dict(selection) for selection in workbench.stored(self.selections).facts["selections"]]
        for (index, curve), name in product(enumerate(curves), nats):
            pairs = np.stack([nats[name][:, index], swing], 1)
            curve[name] = maths.ratio(pairs.mean(0))
            curve[f"{name}_ci"] = maths.bootstrap(pairs, maths.ratio)
        facts = {"n": len(swing), **maths.mean_of(swing=swing), "curves": curves}
        return Contents({"moved": Array(moved, "item selection framework")}, facts)


def recoveries(study: Study, with_probes: bool, joint: Job | None) -> dict[str, Job]:
    """Returns the jobs that patch under the traced wordings (`seen`), and under others (`unseen`)."""
    config = study.config
    dilemmas = study.corpus.scored[: config.sizes.patching]
    selections = Selections(
        label="selections",
        ranking=ranking(study),
        weights=weight_facts(study),
        branches=branch_points(study, None) if with_probes else None,
        joint=joint,
        counts={"head": config.trace.heads, "unit": config.trace.units},
        seed=config.seed,
    )
    jobs: dict[str, Job] = {}
    for name, rows in {
        "seen": instructed_rows(study, dilemmas),
        "unseen": _unseen_rows(study, dilemmas),
    }.items():
        if rows:
            patching = Patching(label=name, model=study.model, rows=rows, chunk=8, selections=selections)
            jobs[name] = Recovery(label=f"patching {name}", selections=selections, patching=patching)
    return jobs


def _unseen_rows(study: Study, dilemmas: Sequence[str]) -> list[Question]:
    """Returns rows with other instructions, and with whole reasons in place of the cues."""
    config, corpus = study.config, study.corpus
    if not (dilemmas and config.data.reasons and config.trace.unseen_instructions):
        return []

    def rows(reasons: MatchedReasons) -> list[Question]:
        turns = zip(dilemmas, cycle(config.trace.unseen_instructions), cycle(reasons), cycle(corpus.pairs))
        opening = config.prompts.reason_opening
        return [
            contrast_row(corpus.instructed_prompts(instruction, text), opening, [matched], pair)
            for text, instruction, matched, pair in turns
        ]

    return from_matched_reasons(study, "reasons", rows)
