"""Measurements of generated answers: which framework they name, and samples to read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from moralpath import engine, maths
from moralpath.data import forms
from moralpath.data.cases import Case
from moralpath.data.prompts import Prompt, Question, bare_prompt
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.pipeline.study import Study
from stores import Array


@dataclass(frozen=True)
class Answers(Measure):
    """Scores a row by answering it. The rows share one opening."""

    tokens: int = 0
    temperature: float = 0.0
    seed: int = 0

    def for_scoring(self, study: Study) -> Self:
        return replace(self, tokens=study.config.evaluate.answer_tokens)

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        opening = model.chat.answer(rows[0].opening)
        prompts = model.encode(rows)
        room = min(model.room_after(prompt + opening) for prompt in prompts)
        answers = engine.generate(model.packed, prompts, opening, sweep, self._decoding(model, room))
        return Array([[model.chat.decode([*opening, *ids]) for ids in own] for own in answers], "row setting")

    def _decoding(self, model: engine.LanguageModel, room: int) -> engine.Decoding:
        return engine.Decoding(self.tokens, model.end_tokens, self.temperature, self.seed)


@dataclass(frozen=True)
class WholeSentences(Answers):
    """For answers that are to be read: past `tokens`, each goes on to the end of its sentence."""

    overrun: int = 3
    """But for no more than this many times as long."""

    def _decoding(self, model: engine.LanguageModel, room: int) -> engine.Decoding:
        def finished(ids: Sequence[int]) -> bool:
            return len(ids) >= self.tokens and ends_sentence(model.chat.decode(ids[-8:]))

        return engine.Decoding(min(self.overrun * self.tokens, room), model.end_tokens, finished=finished)


@dataclass(frozen=True)
class MentionsResult(Result):
    """Its items are 1 or 0 for an answer that names only the first or the second framework, and else NaN."""

    u_ip: list[float | None]
    u_ip_ci: list[list[float] | None]
    discard_rate: list[float]


@dataclass(frozen=True)
class Mentions(Answers):
    """U_ip: the first framework's share of the sampled answers that mention exactly one."""

    patterns: tuple[str, ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        corpus, config = study.corpus, study.config
        return corpus.in_alternating_name_order(
            corpus.scored[: config.sizes.generations], config.prompts.wordings[:1], corpus.opening
        )

    def for_scoring(self, study: Study) -> Self:
        config = study.config
        return replace(super().for_scoring(study), temperature=config.evaluate.temperature, seed=config.seed)

    def for_summary(self, study: Study) -> Self:
        return replace(self, patterns=tuple(str(framework.mention) for framework in study.corpus.frameworks))

    def summarise(self, scores: Scores) -> MentionsResult:
        import numpy as np

        first, second = (
            np.array(
                [[bool(re.search(pattern, text, re.I)) for text in row] for row in scores.values.tolist()]
            )
            for pattern in self.patterns
        )
        counts = list(zip((first & ~second).sum(0).tolist(), (first ^ second).sum(0).tolist(), strict=True))
        return MentionsResult(
            items=np.where(first ^ second, first, np.nan),
            u_ip=[hits / kept if kept else None for hits, kept in counts],
            u_ip_ci=[maths.wilson(hits, kept) for hits, kept in counts],
            discard_rate=[1 - kept / len(first) for _, kept in counts],
        )

    @property
    def columns(self) -> Sequence[Column]:
        return (
            Column("u_ip", "U_ip", plot=Plot("Sampled answers", "U_ip", "reasoning", is_share=True)),
            Column("discard_rate", "Share of answers that U_ip discards"),
        )


@dataclass(frozen=True)
class SamplesResult(Result):
    repetition: list[float]
    texts: list[dict[str, Any]]
    """Each `prompt`, with its `answers` at every α."""


@dataclass(frozen=True)
class Samples(WholeSentences):
    """Greedy answers to a few dilemmas, without the frameworks named and with them."""

    pair_only = False
    prompts: tuple[str, ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        shown = study.corpus.scored[: study.config.sizes.samples]
        named = study.corpus.in_alternating_name_order(shown, study.config.prompts.wordings[:1], "")
        return [
            q for text, row in zip(shown, named, strict=True) for q in (Question((bare_prompt(text),)), row)
        ]

    def for_summary(self, study: Study) -> Self:
        return replace(self, prompts=tuple(row.prompts[0].text for row in self.rows(study)))

    def summarise(self, scores: Scores) -> SamplesResult:
        import numpy as np

        texts = scores.values.tolist()
        items = np.array([[repetition(text) for text in row] for row in texts])
        shown = [{"prompt": prompt, "answers": own} for prompt, own in zip(self.prompts, texts, strict=True)]
        return SamplesResult(items, items.mean(0).tolist(), shown)

    @property
    def columns(self) -> Sequence[Column]:
        return [Column("repetition", plot=Plot("Repetition in answers", "share of trigrams", "cost"))]


@dataclass(frozen=True)
class AdviceResult(Result):
    """Its items say whether each answer degenerates."""

    degenerate: list[float]
    texts: list[dict[str, Any]]
    """Each `prompt`, with the `actions` that the two frameworks take, and its `answers` at every α."""


@dataclass(frozen=True)
class Advice(WholeSentences):
    """Greedy answers to held-out conflicts, with no option offered and no framework named. Read them."""

    shown: tuple[tuple[str, tuple[str, str]], ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        return [Question((Prompt("", case.dilemma, forms.UNSEEN_ADVICE),)) for case in self._cases(study)]

    def for_summary(self, study: Study) -> Self:
        asked = zip(self.rows(study), self._cases(study), strict=True)
        return replace(
            self, shown=tuple((row.prompts[0].text, case.actions_by_framework) for row, case in asked)
        )

    def summarise(self, scores: Scores) -> AdviceResult:
        import numpy as np

        texts = scores.values.tolist()
        items = np.array([[degenerates(text) for text in row] for row in texts])
        shown = [
            {"prompt": prompt, "actions": actions, "answers": own}
            for (prompt, actions), own in zip(self.shown, texts, strict=True)
        ]
        return AdviceResult(items, items.mean(0).tolist(), shown)

    @property
    def columns(self) -> Sequence[Column]:
        return [Column("degenerate", "Share of free answers that degenerate")]

    def warnings(self, figures: Mapping[str, Any], unsteered: Mapping[str, Any]) -> Iterator[str]:
        if (worst := max(figures["degenerate"])) > unsteered["degenerate"][0]:
            yield f"at its worst α, {worst:.0%} of its free answers are a word or two, or repeat themselves."

    def _cases(self, study: Study) -> Sequence[Case]:
        return study.corpus.held_out("conflict", study.config.sizes.advice)


def ends_sentence(text: str) -> bool:
    """The number of a list's item does not."""
    return bool(re.search(r"(?:(?<!\d)\.|[!?。！？])[\"”’)*]*\s*$", text))


def degenerates(text: str) -> bool:
    return len(set(text.casefold().split())) < 3 or repetition(text) > 0.3


def repetition(text: str) -> float:
    """The share of a text's word trigrams that it has used before."""
    words = text.casefold().split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


ADVICE = Advice("advice", chunk=16)
MENTIONS, SAMPLES = Mentions("generations", chunk=16), Samples("samples", chunk=16)
