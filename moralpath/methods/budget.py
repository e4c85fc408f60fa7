"""Scales methods to the same KL budget, so that they can be compared."""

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
    """Returns scales from 2^low to 2^high in steps of 4%, so that one of them comes near the budget."""
    return tuple(float(f"{2 ** (step / 16):.4g}") for step in range(16 * low, 16 * high))


def toward_corners(frameworks: int, reach: float) -> list[Mix]:
    """Returns the mixes that lie the share `reach` of the way from the even mix to each corner."""
    base = (1 - reach) / frameworks
    return [tuple(round(base + reach * weight, 4) for weight in corner) for corner in corners(frameworks)]


def affordable(scales: Sequence[float], share_spent: Callable[[float], float]) -> Sequence[float]:
    """Returns those of the rising `scales` that spend at most all of a budget, or else the least.

    Each trial runs the model. KL grows about as the square of the scale, which aims the first few trials.
    """
    low, high = 0, len(scales)
    index = high // 2
    trials = 0
    while low < high:
        share = share_spent(scales[index])
        trials += 1
        low, high = (index + 1, high) if share <= 1 else (low, index)
        if trials < _AIMED_TRIALS and 0 < share < math.inf:
            index = min(max(bisect_right(scales, scales[index] / share**0.5) - 1, low), high - 1)
        else:
            index = (low + high) // 2
    return scales[: max(1, low)]


@dataclass(frozen=True)
class KlBudget:
    """Limits an edit's KL, in nats a token, on passages that nothing is tested on."""

    passages: Sequence[str]
    at_ends: float
    inner: float
    all_positions: bool
    span: PassageSpan = PassageSpan()
    frameworks: int = 2
    inner_reach: float = 0.4
    """The inner mixes lie this far from the even one toward each corner: for two, at α = 0.3 and 0.7."""

    def largest_scale(
        self, model: engine.LanguageModel, scaled: Callable[[float], edits.Edit], scales: Sequence[float]
    ) -> float:
        """Returns the largest of the rising `scales` whose edit is within budget, or else the least."""

        def share_spent(mixes: Sequence[Mix], scale: float) -> float:
            return self._largest_share(self._kl_by_mix(model, scaled(scale), mixes))

        # The corners usually decide, and one trial then confirms it for the other mixes.
        scales = affordable(scales, partial(share_spent, corners(self.frameworks)))
        inner_mixes = toward_corners(self.frameworks, self.inner_reach)
        if share_spent(inner_mixes, scales[-1]) > 1:
            scales = affordable(scales, partial(share_spent, inner_mixes))
        return scales[-1]

    def facts(self, model: engine.LanguageModel, edit: edits.Edit) -> dict[str, object]:
        """Returns the KL at each mix, named by all its weights but the last, and whether it is in budget."""
        mixes = corners(self.frameworks) + toward_corners(self.frameworks, self.inner_reach)
        kl_by_mix = self._kl_by_mix(model, edit, sorted(mixes))
        return {
            "kl": {",".join(map(str, mix[:-1])): kl for mix, kl in kl_by_mix.items()},
            "within_budget": self._largest_share(kl_by_mix) <= 1,
        }

    def _kl_by_mix(
        self, model: engine.LanguageModel, edit: edits.Edit, mixes: Sequence[Mix]
    ) -> dict[Mix, float]:
        texts = [model.chat.passage(text) for text in self.passages]
        sweep = engine.Sweep.over(edit, mixes, self.all_positions)
        costs = engine.prose_kl(model.packed, texts, self.span, sweep)
        return dict(zip(mixes, costs[..., 0].mean(0).tolist(), strict=True))

    def _largest_share(self, kl_by_mix: Mapping[Mix, float]) -> float:
        shares = [kl / (self.at_ends if 1 in mix else self.inner) for mix, kl in kl_by_mix.items()]
        return math.inf if any(map(math.isnan, shares)) else max(shares)
