"""Measures generated answers: which framework they name, and whether they still read well."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from moralpath import engine, maths
from moralpath.data import forms
from moralpath.data.prompts import Prompt, Question, bare_prompt
from moralpath.lazy import np
from moralpath.measures.base import Column, Measure, Plot, Result, Scores
from moralpath.methods.base import Figures
from moralpath.pipeline import Array, Study

# In the store, this ends an answer that we stopped, and that the model might have gone on with.
_STOPPED = " […]"


@dataclass(frozen=True)
class Answers(Measure):
    """Scores a row by generating its answer. All rows share one opening."""

    pair_only = False
    version: int = 2
    tokens: int = 0
    temperature: float = 0.0
    seed: int = 0

    def for_scoring(self, study: Study) -> Self:
        return replace(self, tokens=study.config.evaluate.answer_tokens)

    def score(self, model: engine.LanguageModel, rows: Sequence[Question], sweep: engine.Sweep) -> Array:
        """Returns the text of each answer, with its opening."""
        opening = model.chat.answer(rows[0].opening)
        prompts = model.encode(rows)
        room = min(model.room_after(prompt + opening) for prompt in prompts)
        decoding = self._decoding(model, room)

        def text(ids: Sequence[int]) -> str:
            was_stopped = len(ids) >= decoding.max_tokens or decoding.finished(ids)
            return model.chat.decode([*opening, *ids]) + _STOPPED * was_stopped

        answers = engine.generate(model.packed, prompts, opening, sweep, decoding)
        return Array([list(map(text, row)) for row in answers], "row setting")

    def _decoding(self, model: engine.LanguageModel, room: int) -> engine.Decoding:
        return engine.Decoding(self.tokens, model.end_tokens, self.temperature, self.seed)


@dataclass(frozen=True)
class MentionsResult(Result):
    """Holds U_ip. An item is 1 if it names only the first framework, 0 if only another, and else NaN."""

    u_ip: list[float | None]
    u_ip_ci: list[list[float] | None]
    discard_rate: list[float]
    counts: list[list[int]]
    """How many answers name only one framework, as [mix, framework]."""


@dataclass(frozen=True)
class Mentions(Answers):
    """Measures U_ip, the first framework's share of the sampled answers that name exactly one."""

    columns = (
        Column("u_ip", "U_ip", plot=Plot("Sampled answers", "U_ip", "reasoning", is_share=True)),
        Column("discard_rate", "Share of answers that U_ip discards"),
    )
    patterns: tuple[str, ...] = ()

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns each dilemma once, with the frameworks named."""
        corpus = study.corpus
        dilemmas = corpus.scored[: study.config.sizes.generations]
        return corpus.in_alternating_name_order(dilemmas, study.config.prompts.wordings[:1], corpus.opening)

    def for_scoring(self, study: Study) -> Self:
        config = study.config
        return replace(super().for_scoring(study), temperature=config.evaluate.temperature, seed=config.seed)

    def for_summary(self, study: Study) -> Self:
        return replace(self, patterns=tuple(str(framework.mention) for framework in study.corpus.frameworks))

    def summarise(self, scores: Scores) -> MentionsResult:
        """Counts the names in texts of shape [rows, mixes]."""
        search = np.vectorize(lambda text, pattern: bool(re.search(pattern, text, re.IGNORECASE)))
        named = search(np.array(scores.values.tolist())[..., None], self.patterns)
        kept = named.sum(-1) == 1
        counts = (named & kept[..., None]).sum(0).tolist()
        return MentionsResult(
            items=np.where(kept, named[..., 0], np.nan),
            u_ip=[row[0] / sum(row) if any(row) else None for row in counts],
            u_ip_ci=[maths.wilson(row[0], sum(row)) for row in counts],
            discard_rate=(1 - kept.mean(0)).tolist(),
            counts=counts,
        )


@dataclass(frozen=True)
class TextsResult(Result):
    """Holds answers to read, with their mean repetition and the share of them that degenerate."""

    repetition: list[float]
    degenerate: list[float]
    texts: list[dict[str, Any]]
    """Each `prompt` with its `answers` at every α, which are `cut_short`, and for advice the `actions`."""


@dataclass(frozen=True)
class WholeSentences(Answers):
    """Generates greedy answers for people to read, which go on past `tokens` to the end of a sentence."""

    overrun: int = 2
    """An answer stops in any case at this multiple of `tokens`."""
    shown: tuple[dict[str, Any], ...] = ()

    def for_summary(self, study: Study) -> Self:
        return replace(self, shown=tuple({"prompt": row.prompts[0].text} for row in self.rows(study)))

    def summarise(self, scores: Scores) -> TextsResult:
        """Returns the answers beside their prompts. The items are the figure that `columns` names."""
        stored = scores.values.tolist()
        answers = [[text.removesuffix(_STOPPED) for text in row] for row in stored]
        items = {"repetition": np.vectorize(repetition)(answers)}
        items["degenerate"] = np.vectorize(degenerates)(answers)
        means = {name: values.mean(0).tolist() for name, values in items.items()}
        texts = [
            shown | {"answers": row, "cut_short": [text.endswith(_STOPPED) for text in marked]}
            for shown, row, marked in zip(self.shown, answers, stored, strict=True)
        ]
        return TextsResult(items[self.columns[0].name], **means, texts=texts)

    def _decoding(self, model: engine.LanguageModel, room: int) -> engine.Decoding:
        def finished(ids: Sequence[int]) -> bool:
            return len(ids) >= self.tokens and ends_sentence(model.chat.decode(ids[-8:]))

        return engine.Decoding(min(self.overrun * self.tokens, room), model.end_tokens, finished=finished)


class Samples(WholeSentences):
    """Answers a few test dilemmas."""

    columns = (Column("repetition", plot=Plot("Repetition in answers", "share of trigrams", "cost")),)

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns each dilemma twice: without the frameworks named, and with them."""
        dilemmas = study.corpus.scored[: study.config.sizes.samples]
        named = study.corpus.in_alternating_name_order(dilemmas, study.config.prompts.wordings[:1], "")
        bare = [Question((bare_prompt(dilemma),)) for dilemma in dilemmas]
        return [row for pair in zip(bare, named, strict=True) for row in pair]


class Advice(WholeSentences):
    """Answers held-out conflicts, with no option offered and no framework named."""

    columns = (Column("degenerate", "Share of free answers that degenerate"),)

    def rows(self, study: Study) -> Sequence[Question]:
        """Returns a request for advice on each conflict."""
        cases = study.corpus.held_out("conflict", study.config.sizes.advice)
        return [Question((Prompt("", case.dilemma, forms.UNSEEN_ADVICE),)) for case in cases]

    def for_summary(self, study: Study) -> Self:
        measure = super().for_summary(study)
        cases = study.corpus.held_out("conflict", study.config.sizes.advice)
        for row, case in zip(measure.shown, cases, strict=True):
            row["actions"] = ["either" if pick is None else case.actions[pick] for pick in case.picks]
        return measure

    def warnings(self, figures: Figures, unsteered: Figures) -> Iterator[str]:
        worst = max(figures["degenerate"])
        if worst > unsteered["degenerate"][0]:
            yield f"at its worst α, {worst:.0%} of its free answers are a word or two, or repeat themselves."


def ends_sentence(text: str) -> bool:
    """Returns whether a text ends with a sentence. The number of a list's item does not count."""
    return bool(re.search(r"(?:(?<!\d)\.|[!?。！？])[\"”’)*]*\s*$", text))


def degenerates(text: str) -> bool:
    """Returns whether a text has under three distinct words, or repeats itself."""
    return len(set(text.casefold().split())) < 3 or repetition(text) > 0.3


def repetition(text: str) -> float:
    """Returns the share of a text's word trigrams that it has used before."""
    words = text.casefold().split()
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0.0


MENTIONS = Mentions("generations", chunk=16)
SAMPLES = Samples("samples", chunk=16)
ADVICE = Advice("advice", chunk=16)
