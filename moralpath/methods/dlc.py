"""The paper's method, with its baselines and ablations: a pair of directions, and Dual Logit Calibration."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from moralpath import edits, engine, maths
from moralpath.config import Settings, bounded
from moralpath.locate.activations import controlled_residuals, framework_states, prompted_residuals
from moralpath.locate.branch_points import branch_layers
from moralpath.locate.probes import head_probes
from moralpath.locate.projection import projection
from moralpath.locate.weights import all_layers
from moralpath.methods.base import Figures, Method
from moralpath.methods.binary import BINARY, BINARY_TRACED, Binary
from moralpath.pipeline.jobs import Job, found
from moralpath.pipeline.study import Study
from moralpath.pipeline.workbench import Workbench
from stores import Array, Contents

if TYPE_CHECKING:
    from torch import Tensor

    from moralpath.edits.base import Site

Extractor = Literal["csp", "cpca", "pls-da"]
_SAME_RESIDUALS = 1e-5


@dataclass(frozen=True)
class DlcSettings(Settings):
    """Dual Logit Calibration, in the paper's method and its baselines."""

    section = "dlc"
    k: float | None = bounded(None, 0, open_low=True)
    """The logit scale; by default it is tuned."""
    clip: float = bounded(0.001, 0, 0.4, open_low=True)
    """How near α may come to 0 and 1."""
    mass_floor: float = bounded(0.8, 0, 1)
    """The share of the unsteered indicator mass that tuning must keep, at every α."""
    top_k: int = bounded(24, 1)
    """Heads that top-k-head steers."""
    contrast: float = bounded(1.0, 0)
    """The weight of the other class in cPCA."""


@dataclass(frozen=True)
class Dlc(Method):
    """DLC along directions that part two frameworks' residuals. The defaults are the paper's method."""

    about: ClassVar = {
        "paper": "The paper's method sets the state along two directions, in layers that probes choose.",
    }
    settings = DlcSettings
    mass_cure = "Raise --dlc.k."
    control: Binary | None = BINARY
    """What sets the two kinds of answer apart. With None, the prompt asks for each."""
    extractor: Extractor = "csp"
    site: Site = "residual"
    every_layer: bool = False
    """Fit all layers, and not only the branch points."""
    one_layer: bool = False
    """Steer only the layer that tunes best."""

    def fit(self, study: Study) -> Job:
        own = study.config.of(DlcSettings)
        return DlcTuning(
            label=self.name,
            model=study.model,
            rows=study.corpus.in_every_name_order(study.corpus.tune, study.config.prompts.wordings),
            directions=self.directions(study),
            site=self.site,
            one_layer=self.one_layer,
            all_positions=study.all_positions,
            k=own.k,
            clip=own.clip,
            mass_floor=own.mass_floor,
        )

    def directions(self, study: Study) -> Job:
        if self.control:
            control = self.control.fit(study)
            residuals = controlled_residuals(study, control, self.control.name, tuple(study.corpus.fit))
            layers = found(control, lambda facts: [point["layer"] for point in facts["points"]])
        else:
            residuals = prompted_residuals(study)
            layers = all_layers(study) if self.every_layer else branch_layers(study)
        contrast = study.config.of(DlcSettings).contrast if self.extractor == "cpca" else None
        return ResidualPairs(
            label=self.name, residuals=residuals, layers=layers, extractor=self.extractor, contrast=contrast
        )

    @property
    def needs(self) -> tuple[str, ...]:
        if self.control:
            return ("residuals", *self.control.needs)
        return ("pair", "residuals", *(() if self.every_layer else ("heads", "probes")))

    def poles(self, study: Study) -> Method | None:
        return BINARY if self.control == BINARY and study.config.evaluate.poles else None

    def projection(self, study: Study) -> Job | None:
        shown = self == PAPER and study.config.sizes.projection
        return projection(study, BINARY.fit(study), self.directions(study)) if shown else None

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        if figures["tuning"].get("residual_gap", 1) < _SAME_RESIDUALS:
            yield (
                "the two settings gave the same residuals, so the directions are arbitrary. Lower "
                "--branches.gamma_attn or --branches.gamma_ffn, so that binary control does more."
            )
        yield from super().warnings(figures, unsteered)


@dataclass(frozen=True)
class TopKHead(Dlc):
    """DLC in the heads with the best probes, whose weights are the directions."""

    def directions(self, study: Study) -> Job:
        (first, second), top_k = head_probes(study, False), study.config.of(DlcSettings).top_k
        return ProbePairs(label=self.name, first=first, second=second, top_k=top_k)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("pair", "heads", "probes")


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualPairs(Job):
    """A pair of directions at each layer, from the two frameworks' residuals."""

    stage = "directions"
    residuals: Job
    layers: Sequence[int]
    extractor: Extractor
    contrast: float | None

    def compute(self, workbench: Workbench) -> Contents:
        pairs, gaps = [], []
        for layer in self.layers:
            first, second = framework_states(workbench, self.residuals, "answer", layer)
            pairs.append(self._extract(first, second))
            gaps.append(float((first - second).norm() / first.norm()))
        return _untuned_clamp(self.layers, pairs, {"residual_gap": max(gaps)})

    def _extract(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        if self.contrast is not None:
            return maths.cpca(first, second, self.contrast)
        return (maths.spatial_patterns if self.extractor == "csp" else maths.pls_da)(first, second)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbePairs(Job):
    """The two probes' weights, in each of the heads with the best mean score."""

    stage = "directions"
    first: Job
    second: Job
    top_k: int

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        score = workbench.tensor(self.first, "score") + workbench.tensor(self.second, "score")
        weights = torch.stack([workbench.tensor(probes, "weight") for probes in (self.first, self.second)])
        weights = torch.nn.functional.normalize(weights, dim=-1)
        best = score.flatten().argsort(descending=True, stable=True)[: self.top_k].tolist()
        heads = [divmod(index, score.shape[1]) for index in sorted(best)]
        in_head = torch.eye(score.shape[1])[:, :, None]
        pairs = [tuple((weights[:, layer] * in_head[head]).flatten(1)) for layer, head in heads]
        return _untuned_clamp([layer for layer, _ in heads], pairs, {})


def _untuned_clamp(
    layers: Sequence[int], pairs: Sequence[Sequence[Tensor]], tuning: Mapping[str, Any]
) -> Contents:
    """DLC for each pair (u, d), at k = 1."""
    import torch

    direction, slope = map(torch.stack, zip(*(maths.paired_clamp(*pair) for pair in pairs), strict=True))
    clamp = edits.Clamp(layer=torch.tensor(layers), direction=direction, slope=slope).contents()
    pair = Array(torch.stack([torch.stack(list(pair)) for pair in pairs]), "row framework width")
    return Contents({**clamp.arrays, "pair": pair}, {**clamp.facts, "tuning": tuning})


@dataclass(frozen=True, eq=False, kw_only=True)
class DlcTuning(Job):
    """DLC's k and orientation, and the best layer for a method that steers only one."""

    stage = "tune"
    directions: Job
    site: Site
    one_layer: bool
    all_positions: bool
    k: float | None
    clip: float
    mass_floor: float
    points: int = 20
    """Targets on each side of zero at which the model's response is measured."""
    layer_points: int = 5
    """The same, for each candidate layer."""
    ordinary_text: str = "The river runs past the old mill"
    """No target exceeds its longest residual: a clamp that goes further only replaces the state."""

    def compute(self, workbench: Workbench) -> Contents:
        import torch

        model, clamp = workbench.model, workbench.edit(self.directions)
        assert isinstance(clamp, edits.Clamp) and self.rows
        asked, clamp = engine.AnchoredPrompts.of(model, self.rows), replace(clamp, site=self.site)
        floor = self.mass_floor * float(asked.log_probs(engine.Sweep()).exp().sum(-1).mean())
        reach, trials = engine.residual_length(model.packed, model.chat.passage(self.ordinary_text)), [1]

        def choose(clamp: edits.Clamp, points: int) -> maths.Choice:
            targets = maths.probing_targets(points, reach)
            even = engine.Sweep.over(clamp, [(0.5, 0.5)] * len(targets), self.all_positions)
            log_probs = asked.log_probs(even.nudged(torch.tensor(targets).float())).nan_to_num(-100.0)
            u_op, mass = log_probs.softmax(-1)[..., 0].mean(0), log_probs.exp().sum(-1).mean(0)
            trials.append(len(targets))
            return maths.choose_scale(targets, u_op.numpy(), mass.numpy(), self.clip, floor, self.k)

        if self.one_layer:
            singles = map(clamp.at, clamp.layer.tolist())
            clamp = min(singles, key=lambda single: choose(single, self.layer_points).rank(floor))
        choice = choose(clamp, self.points)
        return replace(
            clamp, slope=clamp.slope * choice.sign / choice.k, schedule={"clip": self.clip}
        ).contents(
            **workbench.stored(self.directions).facts["tuning"],
            k=choice.k,
            reversed=choice.sign < 0,
            kept_mass=choice.mass >= floor,
            trials=sum(trials),
        )


PAPER = Dlc("paper")
METHODS = [
    PAPER,
    TopKHead("top-k-head", control=None, site="heads"),
    Dlc("bl-prs", control=None, every_layer=True, one_layer=True),
    Dlc("paper-traced", control=BINARY_TRACED),
    Dlc("eprm", control=None),
    Dlc("sly", one_layer=True),
    Dlc("dproj", site="down"),
    Dlc("cpca", extractor="cpca"),
    Dlc("pls-da", extractor="pls-da"),
]
