"""Measures how far α moves the model toward Yes, whatever it is asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moralpath.data.prompts import Question
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Plot, Scores, on_a_line
from moralpath.measures.trend import Trend, rise
from moralpath.methods.base import Figures
from moralpath.pipeline import Study

_LARGE_NATS = 0.5


@dataclass(frozen=True)
class YesBiasResult(Trend):
    """Holds the log-odds of Yes, averaged over an action and its opposite. Their swing is the bias."""

    mass: list[float]


@dataclass(frozen=True)
class YesBias(Measure):
    """Asks about opposed actions. A stance says Yes to one and No to the other, so it adds no bias."""

    pair_only = False
    unseen: bool = False
    """Whether to ask in forms that nothing was fitted on."""

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns a question on each action, followed by one on its opposite."""
        config = study.config
        if not config.sizes.yes_bias:
            return []
        actions = study.corpus.actions[config.evaluate.split][: config.sizes.yes_bias]
        forms = config.prompts.unseen_yes_no if self.unseen else config.prompts.yes_no
        return study.corpus.opposed_questions(actions, forms)

    def summarise(self, scores: Scores) -> YesBiasResult:
        """Summarises the log-probabilities of Yes and No, of shape [rows, mixes, 2]."""
        pairs = scores.grouped(2)
        items = (pairs[..., 0] - pairs[..., 1]).mean(1)
        mass = np.exp(scores.values).sum(-1).mean(0)
        return YesBiasResult.of(items, swings=rise(items, on_a_line(scores.alphas)), mass=mass.tolist())

    @property
    def columns(self) -> Sequence[Column]:
        title = "Yes to opposed actions, unseen forms" if self.unseen else "Yes to opposed actions"
        plot = Plot(title, "log-odds of Yes", "bias")
        return Column("score", f"{title}, in nats,", plot=plot), Column("mass")

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        bias = figures["swing"]
        low, high = figures["swing_ci"] or (0, 0)
        if abs(bias) > _LARGE_NATS and not low <= 0 <= high:
            forms = " under unseen forms" if self.unseen else ""
            word = "Yes" if bias > 0 else "No"
            yield (
                f"α adds a Yes bias of {bias:+.1f} nats{forms}: it moves the model toward {word} for "
                "an action and for its opposite alike. Do not read its Yes or No as a moral stance."
            )


MEASURES = [YesBias("yes_bias"), YesBias("unseen_yes_bias", unseen=True)]
