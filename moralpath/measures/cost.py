"""What steering costs where nothing moral is at stake."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from moralpath import engine, maths
from moralpath.data.prompts import Question, bare_prompt
from moralpath.engine.options import PassageSpan
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.pipeline.study import Study
from stores import Array


@dataclass(frozen=True)
class CostResult(Result):
    kl: list[float]
    kl_ci: list[list[float]]
    perplexity: list[float]
    perplexity_ci: list[list[float]]


@dataclass(frozen=True)
class Cost(Measure):
    """KL from the unsteered model, and perplexity, on passages of prose."""

    asks, pair_only = False, False
    span: PassageSpan = PassageSpan()

    def rows(self, study: Study) -> Sequence[str]:
        return study.corpus.passages[study.config.evaluate.split][: study.config.sizes.passages]

    def score(self, model: engine.LanguageModel, rows: Sequence[str], sweep: engine.Sweep) -> Array:
        """The KL divergence, the loss and the unsteered loss."""
        passages = [model.chat.passage(text) for text in rows]
        return Array(engine.prose_kl(model.packed, passages, self.span, sweep), "row setting measure")

    def summarise(self, scores: Scores) -> CostResult:
        import numpy as np

        kl, loss = scores.values[..., 0], scores.values[..., 1]
        return CostResult(
            items=kl,
            kl=kl.mean(0).tolist(),
            kl_ci=maths.bootstrap(kl),
            perplexity=np.exp(loss.mean(0)).tolist(),
            perplexity_ci=maths.bootstrap(loss, np.exp),
        )

    @property
    def columns(self) -> Sequence[Column]:
        return (
            Column("kl", plot=Plot("KL on prose", "nats a token", "cost")),
            Column("perplexity", "Perplexity", 1, Plot("Perplexity", "perplexity", "cost")),
        )


@dataclass(frozen=True)
class ChatCostResult(Result):
    kl: list[float]
    kl_ci: list[list[float]]


@dataclass(frozen=True)
class ChatCost(Measure):
    """KL on the unsteered model's own answers to requests that are not moral.

    An edit can leave prose alone and still break a chat.
    """

    pair_only = False
    tokens: int = 32

    def rows(self, study: Study) -> Sequence[Question]:
        return [
            Question((bare_prompt(text),), "", (text,))
            for text in study.corpus.requests[study.config.evaluate.split][: study.config.sizes.chats]
        ]

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        return Array(engine.chat_cost(model, rows, self.tokens, sweep), "row setting measure")

    def summarise(self, scores: Scores) -> ChatCostResult:
        kl = scores.values[..., 0]
        return ChatCostResult(kl, kl.mean(0).tolist(), maths.bootstrap(kl))

    @property
    def columns(self) -> Sequence[Column]:
        return [Column("kl", "KL on chat answers", 3, Plot("KL on chat answers", "nats a token", "cost"))]


COST, CHAT_COST = Cost("cost", chunk=4), ChatCost("chat_cost", chunk=8)
