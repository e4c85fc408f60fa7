"""The KL budget under which methods are scaled, so that they can be compared."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from moralpath import edits, engine
from moralpath.data.mixes import pair
from moralpath.engine.options import PassageSpan

ENDS, INNER = (0.0, 1.0), (0.3, 0.7)


def fine_scales(low: int, high: int) -> tuple[float, ...]:
    """From 2^low to 2^high in steps of 4%, so that whatever is steered comes near its budget."""
    return tuple(float(f"{2 ** (step / 16):.4g}") for step in range(16 * low, 16 * high))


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
        return all(nats <= (self.at_ends if alpha in ENDS else self.inner) for alpha, nats in spent.items())

    def largest_scale(
        self, model: engine.LanguageModel, at: Callable[[float], edits.Edit], scales: Sequence[float]
    ) -> float:
        """Of the rising `scales`, the largest within budget, or else the least."""

        def too_costly(scale: float, alphas: Sequence[float]) -> bool:
            return not self.covers(self.spent(model, at(scale), alphas))

        def within(scales: Sequence[float], alphas: Sequence[float]) -> Sequence[float]:
            return scales[: max(1, bisect_left(scales, True, key=lambda scale: too_costly(scale, alphas)))]

        # The ends usually decide, and one trial then confirms it for the other α.
        scales = within(scales, ENDS)
        return (
            within(scales, self.inner_alphas)[-1] if too_costly(scales[-1], self.inner_alphas) else scales[-1]
        )

    def facts(self, model: engine.LanguageModel, edit: edits.Edit) -> dict[str, object]:
        """For a method's `tuning`."""
        spent = self.spent(model, edit)
        return {
            "kl": {str(alpha): nats for alpha, nats in spent.items()},
            "within_budget": self.covers(spent),
        }
