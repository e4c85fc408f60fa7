"""The KL budget under which methods are scaled, so that they can be compared."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from moralpath import edits, engine
from moralpath.data.mixes import Mix, corners
from moralpath.engine.options import PassageSpan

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
    all_positions: bool
    span: PassageSpan = PassageSpan()
    frameworks: int = 2
    inner_reach: float = 0.4
    """The inner mixes lie this far from the even one toward each corner: for two, at α = 0.3 and 0.7."""

    def spent(self, model: engine.LanguageModel, edit: edits.Edit, mixes: Sequence[Mix]) -> dict[Mix, float]:
        """The edit's KL at each mix."""
        texts = [model.chat.passage(text) for text in self.passages]
        costs = engine.prose_kl(
            model.packed, texts, self.span, engine.Sweep.over(edit, mixes, self.all_positions)
        )
        return dict(zip(mixes, costs[..., 0].mean(0).tolist(), strict=True))

    def largest_scale(
        self, model: engine.LanguageModel, at: Callable[[float], edits.Edit], scales: Sequence[float]
    ) -> float:
        """Of the rising `scales`, the largest within budget, or else the least."""

        def share_spent(mixes: Sequence[Mix], scale: float) -> float:
            shares = self._shares(self.spent(model, at(scale), mixes))
            return math.inf if any(map(math.isnan, shares)) else max(shares)

        # The corners usually decide, and one trial then confirms it for the other mixes.
        scales = affordable(scales, partial(share_spent, corners(self.frameworks)))
        if share_spent(self._inner_mixes, scales[-1]) > 1:
            scales = affordable(scales, partial(share_spent, self._inner_mixes))
        return scales[-1]

    def facts(self, model: engine.LanguageModel, edit: edits.Edit) -> dict[str, object]:
        """For a method's `tuning`. A mix is given by all its weights but the last."""
        spent = self.spent(model, edit, sorted([*corners(self.frameworks), *self._inner_mixes]))
        return {
            "kl": {",".join(map(str, mix[:-1])): nats for mix, nats in spent.items()},
            "within_budget": all(share <= 1 for share in self._shares(spent)),
        }

    @property
    def _inner_mixes(self) -> list[Mix]:
        even = (1 - self.inner_reach) / self.frameworks
        return [
            tuple(round(even + self.inner_reach * own, 4) for own in mix) for mix in corners(self.frameworks)
        ]

    def _shares(self, spent: Mapping[Mix, float]) -> list[float]:
        return [nats / (self.at_ends if 1 in mix else self.inner) for mix, nats in spent.items()]
