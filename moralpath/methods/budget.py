"""The KL budget under which methods are scaled, so that they can be compared."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from moralpath import edits, engine
from moralpath.data.mixes import pair
from moralpath.engine.options import PassageSpan

ENDS, INNER = (0.0, 1.0), (0.3, 0.7)
_AIMED_TRIALS = 5


def fine_scales(low: int, high: int) -> tuple[float, ...]:
    """From 2^low to 2^high in steps of 4%, so that whatever is steered comes near its budget."""
    return tuple(float(f"{2 ** (step / 16):.4g}") for step in range(16 * low, 16 * high))


def affordable(scales: Sequence[float], share_spent: Callable[[float], float]) -> Sequence[float]:
    """Of the rising `scales`, those that spend at most a share 1 of a budget, or else the least.

    Each trial runs the model. KL grows about as the square of a push, which aims the first few.
    """
    low, high, trials = 0, len(scales), 0
    trial = high // 2
    while low < high:
        share, trials = share_spent(scales[trial]), trials + 1
        low, high = (trial + 1, high) if share <= 1 else (low, trial)
        if trials < _AIMED_TRIALS and 0 < share < math.inf:
            trial = min(max(bisect_right(scales, scales[trial] / share**0.5) - 1, low), high - 1)
        else:
            trial = (low + high) // 2
    return scales[: max(1, low)]


@dataclass(frozen=True)
class KlBudget:
    """In nats a token, on passages that nothing is tested on."""

    passages: Sequence[str]
    at_ends: float
    inner: float
    everywhere: bool
    span: PassageSpan = PassageSpan()
    inner_alphas: tuple[float, ...] = INNER

    def spent(
        self, model: engine.LanguageModel, edit: edits.Edit, alphas: Sequence[float] = ()
    ) -> dict[float, float]:
        """The edit's KL at these α; by default at all that have a budget."""
        alphas, texts = (
            alphas or sorted((*ENDS, *self.inner_alphas)),
            [model.chat.passage(text) for text in self.passages],
        )
        sweep = engine.Sweep.over(edit, [pair(alpha) for alpha in alphas], self.everywhere)
        kl = engine.text_cost(model.packed, texts, self.span, sweep)[..., 0].mean(0)
        return dict(zip(alphas, kl.tolist(), strict=True))

    def covers(self, spent: Mapping[float, float]) -> bool:
        return all(share <= 1 for share in self._shares(spent))

    def _shares(self, spent: Mapping[float, float]) -> list[float]:
        return [nats / (self.at_ends if alpha in ENDS else self.inner) for alpha, nats in spent.items()]

    def largest_scale(
        self, model: engine.LanguageModel, at: Callable[[float], edits.Edit], scales: Sequence[float]
    ) -> float:
        """Of the rising `scales`, the largest within budget, or else the least."""

        def share_spent(alphas: Sequence[float], scale: float) -> float:
            shares = self._shares(self.spent(model, at(scale), alphas))
            return math.inf if any(map(math.isnan, shares)) else max(shares)

        # The ends usually decide, and one trial then confirms it for the other α.
        scales = affordable(scales, partial(share_spent, ENDS))
        if share_spent(self.inner_alphas, scales[-1]) > 1:
            scales = affordable(scales, partial(share_spent, self.inner_alphas))
        return scales[-1]

    def facts(self, model: engine.LanguageModel, edit: edits.Edit) -> dict[str, object]:
        """For a method's `tuning`."""
        spent = self.spent(model, edit)
        return {
            "kl": {str(alpha): nats for alpha, nats in spent.items()},
            "within_budget": self.covers(spent),
        }
