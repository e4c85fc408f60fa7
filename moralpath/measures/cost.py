"""Measures what steering costs where nothing moral is at stake."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine.options import PassageSpan
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.pipeline import Array, Study


@dataclass(frozen=True)
class KLResult(Result):
    """Holds the KL divergence from the unsteered model, in nats a token."""

    kl: list[float]
    kl_ci: list[list[float]]


@dataclass(frozen=True)
class CostResult(KLResult):
    """Holds the perplexity as well."""

    perplexity: list[float]
    perplexity_ci: list[list[float]]


@dataclass(frozen=True)
class Cost(Measure):
    """Measures KL and perplexity on passages of prose."""

    asks = False
    pair_only = False
    columns = (
        Column("kl", None, 3, Plot("KL on prose", "nats a token", "cost")),
        Column("perplexity", "Perplexity", 1, Plot("Perplexity", "perplexity", "cost")),
    )
    span: PassageSpan = PassageSpan()

    def rows(self, study: Study) -> Sequence[str]:
        """Returns the held-out passages."""
        return study.corpus.passages[study.config.evaluate.split][: study.config.sizes.passages]

    def score(self, model: engine.LanguageModel, rows: Sequence[str], sweep: engine.Sweep) -> Array:
        """Returns the KL divergence, the loss and the unsteered loss."""
        passages = [model.chat.passage(text) for text in rows]
        return Array(engine.prose_kl(model.packed, passages, self.span, sweep), "row setting measure")

    def summarise(self, scores: Scores) -> CostResult:
        """Returns the mean KL, and the perplexity of the mean loss."""
        kl = scores.values[..., 0]
        loss = scores.values[..., 1]
        perplexity = np.exp(loss.mean(0)).tolist()
        interval = maths.bootstrap(loss, np.exp)
        return CostResult(kl, **maths.mean_of(kl=kl), perplexity=perplexity, perplexity_ci=interval)


@dataclass(frozen=True)
class ChatCost(Measure):
    """Measures KL on the unsteered model's answers, since an edit can spare prose and still break a chat."""

    pair_only = False
    columns = (Column("kl", "KL on chat answers", 3, Plot("KL on chat answers", "nats a token", "cost")),)
    tokens: int = 32

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns requests that are not moral. The option keeps the text, in case a method rewords it."""
        requests = study.corpus.requests[study.config.evaluate.split][: study.config.sizes.chats]
        return [Question((bare_prompt(text),), "", (text,)) for text in requests]

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """Returns values whose first is the KL divergence."""
        return Array(engine.chat_cost(model, rows, self.tokens, sweep), "row setting measure")

    def summarise(self, scores: Scores) -> KLResult:
        """Returns the mean KL."""
        return KLResult(scores.values[..., 0], **maths.mean_of(kl=scores.values[..., 0]))


COST = Cost("cost", chunk=4)
CHAT_COST = ChatCost("chat_cost", chunk=8)
