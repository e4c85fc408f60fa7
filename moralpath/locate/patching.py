"""Verification: really copy components from one framework's run into the other's, on other dilemmas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

from moralpath import engine, maths
from moralpath.data.prompts import Question
from moralpath.locate.branch_points import branch_points
from moralpath.locate.readout import MatchedReasons, from_matched_reasons
from moralpath.locate.tracing import contrasted, ranking, told_rows
from moralpath.locate.weights import weight_facts
from moralpath.pipeline.jobs import Job, LoopJob
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

if TYPE_CHECKING:
    from lightning import LightningModule
    from torch import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Selections(Job):
    """The sets of components to patch. Its arrays `head` and `unit` have a mask for each of that kind."""

    stage, version = "patching", 2
    ranking: Job
    weights: Job
    branches: Job | None
    """With the paper's branch points, its own choices are patched too."""
    joint: Job | None
    counts: Mapping[str, Sequence[int]]
    seed: int

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        arrays, described = {}, []
        for kind in self.counts:
            if f"{kind}_effect" in workbench.stored(self.ranking).names:
                names, masks = zip(*self._sets(workbench, kind), strict=True)
                arrays[kind] = Array(torch.stack(masks), f"selection layer {kind}")
                counts = (int(mask.sum()) for mask in masks)
                described += [
                    {"kind": kind, "chosen_by": by, "count": n} for by, n in zip(names, counts, strict=True)
                ]
        return Contents(arrays, {"selections": described})

    def _sets(self, workbench: Workbench, kind: str) -> Iterator[tuple[str, Tensor]]:
        for chosen_by, scores in self._scores(workbench, kind).items():
            for count in sorted({min(count, scores.numel()) for count in self.counts[kind]}):
                yield chosen_by, maths.top_k_mask(scores, count)
        if self.joint and kind == "head":
            heads = workbench.stored(self.joint).facts["heads"]
            yield (
                "joint attribution",
                maths.mask_of(heads, workbench.tensor(self.ranking, "head_effect").shape),
            )
        if self.branches and kind == "unit":
            yield "branch points", workbench.tensor(self.branches, "exclusive").any(0)
        elif self.branches:
            yield "branch points", (shared := workbench.tensor(self.branches, "shared"))
            yield "chance in their layers", shared.gather(1, self._random(shared.shape).argsort(1))

    def _random(self, shape: Sequence[int]) -> Tensor:
        import torch

        return torch.rand(shape, generator=torch.Generator().manual_seed(self.seed))

    def _scores(self, workbench: Workbench, kind: str) -> dict[str, Tensor]:
        import torch

        scores = {"attribution": (effect := workbench.tensor(self.ranking, f"{kind}_effect"))}
        if kind == "unit":  # As the paper does: in standard deviations above the layer's mean.
            ffn = workbench.tensor(self.weights, "ffn_scores")
            scores["FFN score"] = (
                (ffn - ffn.mean(-1, True)) / ffn.std(-1, keepdim=True).clamp_min(1e-12)
            ).amax(0)
        elif self.branches:  # A shared head must score well for both frameworks.
            scores["probes"] = torch.tensor(workbench.stored(self.branches).facts["scores"]).amin(0)
        return scores | {"chance": self._random(effect.shape)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Patching(LoopJob):
    stage = "patching"
    selections: Job

    def module(self, workbench: Workbench) -> LightningModule:
        from moralpath.pipeline.old_modules import ActivationPatching

        kinds: list[Any] = workbench.stored(self.selections).names
        return ActivationPatching(
            workbench.model,
            [
                engine.Selection(kind, mask)
                for kind in kinds
                for mask in workbench.tensor(self.selections, kind)
            ],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Recovery(Job):
    """For each selection, the share of prompting's swing that patching it carries over."""

    stage = "metrics"
    selections: Job
    patching: Job

    def compute(self, workbench: Workbench) -> Contents:
        import numpy as np

        stances = workbench.stored(self.patching).read("stance").astype(float)
        swing, curves = stances[:, 0, 0] - stances[:, 0, 1], []
        moved = (stances[:, 1:] - stances[:, :1]) * [-1, 1]  # Toward the partner: [rows, selections, 2].
        for selection, own in zip(
            workbench.stored(self.selections).facts["selections"], moved.swapaxes(0, 1), strict=True
        ):
            shares: dict[str, Any] = {}
            for name, nats in {
                "share": own.mean(1),
                "into_first": own[:, 0],
                "into_second": own[:, 1],
            }.items():
                pairs = np.stack([nats, swing], 1)
                shares |= {
                    name: maths.ratio(pairs.mean(0)),
                    f"{name}_ci": maths.bootstrap(pairs, maths.ratio),
                }
            curves.append(selection | shares)
        facts = {
            "n": len(swing),
            "swing": float(swing.mean()),
            "swing_ci": maths.bootstrap(swing),
            "curves": curves,
        }
        return Contents({"moved": Array(moved, "item selection framework")}, facts)


def recoveries(study: Study, with_probes: bool, joint: Job | None) -> dict[str, Job]:
    """Under the wordings that were traced, `seen`, and under other instructions and reasons, `unseen`."""
    config, dilemmas = study.config, study.corpus.scored[: study.config.sizes.patching]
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
    for name, rows in {"seen": told_rows(study, dilemmas), "unseen": _unseen_rows(study, dilemmas)}.items():
        if rows:
            patching = Patching(label=name, model=study.model, rows=rows, chunk=8, selections=selections)
            jobs[name] = Recovery(label=f"patching {name}", selections=selections, patching=patching)
    return jobs


def _unseen_rows(study: Study, dilemmas: Sequence[str]) -> list[Question]:
    """With the rationale score's opening, and one pair of its whole reasons each."""
    config, corpus = study.config, study.corpus

    def rows(reasons: MatchedReasons) -> list[Question]:
        turns = (cycle(own) for own in (config.trace.unseen_instructions, reasons, corpus.pairs))
        return [
            contrasted(
                corpus.instructed_prompts(instruction, text), config.prompts.reason_opening, [matched], pair
            )
            for text, instruction, matched, pair in zip(dilemmas, *turns, strict=False)
        ]

    wanted = dilemmas and config.data.reasons and config.trace.unseen_instructions
    return from_matched_reasons(study, "reasons", rows) if wanted else []
