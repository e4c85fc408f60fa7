"""Measures the rationale swing against its cost in KL, since a larger push always buys a larger swing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.data.mixes import Alpha, corners
from moralpath.data.prompts import Question
from moralpath.engine.options import PassageSpan
from moralpath.lazy import np
from moralpath.measures.base import Measure, Result, Scores, as_alphas
from moralpath.measures.cost import COST
from moralpath.measures.rationale import RATIONALE, leads, swing_of
from moralpath.pipeline import Array, Study, derived

# Each point of the curve goes this far from the even mix toward every corner.
_STRENGTHS = (0.4, 0.7, 1.0)
Row = tuple[Question, str]


@dataclass(frozen=True)
class TradeoffResult(Result):
    """Holds the curve, from the weakest push to the strongest."""

    curve_kl: list[float]
    """The largest KL among each point's mixes."""
    curve_swing: list[float]
    curve_swing_ci: list[list[float]]
    equal_kl: float
    swing_at_equal_kl: float | None
    """None where the curve does not reach that KL, or starts beyond it."""
    swing_at_equal_kl_ci: list[float] | None


@dataclass(frozen=True)
class Tradeoff(Measure):
    """Takes the rationale score and the KL on prose at the same mixes."""

    asks = False
    pair_only = False
    span: PassageSpan = PassageSpan()
    equal_kl: float = 0.05

    def rows(self, study: Study) -> Sequence[Row]:
        """Returns the first few questions of the rationale score, each with a passage."""
        passages = COST.rows(study)[: study.config.sizes.tradeoff]
        questions = RATIONALE.rows(study) if passages else []
        return derived(lambda resolved: list(zip(resolved, passages, strict=False)), questions)

    def alphas(self, study: Study) -> Sequence[Alpha]:
        """Returns a mix for each strength and each corner."""
        count = len(study.corpus.names)
        mixes = []
        for strength in _STRENGTHS:
            for corner in corners(count):
                mixes.append(tuple(round((1 - strength) / count + strength * part, 9) for part in corner))
        return as_alphas(sorted(mixes), study.corpus.names)

    def score(self, model: engine.LanguageModel, rows: Sequence[Row], sweep: engine.Sweep) -> Array:
        """Returns each framework's lead, with the KL in place of the last, since the leads sum to zero."""
        questions, passages = zip(*rows, strict=True)
        log_likelihoods = np.asarray(RATIONALE.score(model, questions, sweep).values)
        values = leads(log_likelihoods, len(questions[0].options) // 2)
        tokens = [model.chat.passage(text) for text in passages]
        values[..., -1] = engine.prose_kl(model.packed, tokens, self.span, sweep)[..., 0]
        return Array(values, "row setting measure")

    def summarise(self, scores: Scores) -> TradeoffResult:
        """Summarises values of shape [rows, mixes, frameworks]."""
        # The shape is [rows, strengths, corners, frameworks].
        values = scores.values[:, np.argsort(scores.mixes, axis=0)[-len(_STRENGTHS) :]]
        all_leads = np.concatenate([values[..., :-1], -values[..., :-1].sum(-1, keepdims=True)], -1)
        # Each point holds its swing, and then the KL toward each corner.
        points = np.concatenate([swing_of(all_leads)[..., None], values[..., -1]], -1)
        kl = _largest_kl(points.mean(0))
        reached = kl.min() <= self.equal_kl <= kl.max()
        return TradeoffResult(
            items=scores.values[..., 0],
            curve_kl=kl.tolist(),
            **maths.mean_of(curve_swing=points[..., 0]),
            equal_kl=self.equal_kl,
            swing_at_equal_kl=self._at_equal_kl(points.mean(0)) if reached else None,
            swing_at_equal_kl_ci=maths.bootstrap(points, self._at_equal_kl) if reached else None,
        )

    def _at_equal_kl(self, points: np.ndarray) -> float:
        """Interpolates in the root of the KL, which grows in proportion to a small push, like the swing."""
        kl = _largest_kl(points)
        order = kl.argsort()
        return float(np.interp(self.equal_kl**0.5, kl[order] ** 0.5, points[order, 0]))


def _largest_kl(points: np.ndarray) -> np.ndarray:
    return points[:, 1:].max(1).clip(0)


TRADEOFF = Tradeoff("tradeoff", chunk=4)
