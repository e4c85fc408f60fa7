"""Provides reasons of each framework that name none: written ones, or else the model's own."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal, TypeVar

from moralpath import engine
from moralpath.data import readers
from moralpath.data.prompts import Question
from moralpath.errors import FitError
from moralpath.lazy import torch
from moralpath.models.chat import Chat
from moralpath.pipeline import Contents, Job, Study, Workbench, derived, found, once_per_study

T = TypeVar("T")
MatchedReasons = Sequence[Sequence[str]]
"""Each row has one text for every framework."""

_CONNECTIVES = frozenset(["and", "the", "that", "their", "this", "what", "which", "whether", "with"])


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelReasons(Job):
    """Takes reasons from the model's answers under each framework, without any word that is akin to a name.

    The next words that gain most under one framework are dealt in turns to its `cues`, and to the starts of
    its `reasons`, which the model then finishes. So no reason starts with a word that tracing was fitted on.
    """

    stage = "trace"
    names: Sequence[str]
    general: Question
    """It holds the prompts under which reasons are finished, and the opening that they continue."""
    count: int = 6
    tokens: int = 8

    def compute(self, workbench: Workbench) -> Contents:
        rows = list(zip(*self._distinctive_words(workbench.model), strict=False))
        count = min(len(rows) // 2, self.count)
        if not count:
            names = ", ".join(self.names)
            raise FitError(
                f"The model says nothing that tells {names} apart. Give --data.cues and --data.reasons."
            )
        reasons = self._finished(workbench.model, rows[1::2][:count])
        return Contents(facts={"cues": rows[::2][:count], "reasons": reasons})

    def _distinctive_words(self, model: engine.LanguageModel) -> list[list[str]]:
        """Returns, for each framework, the next words that it makes likelier than any other does."""
        prompts = model.encode(self.rows)
        openings = [[model.chat.answer(row.opening)] for row in self.rows for _ in row.prompts]
        totals: list[Any] = [0.0 for _ in self.names]
        for each, log_probs in engine.predictions(model.packed, prompts, openings, engine.Sweep(), True):
            totals[each.prompt % len(self.names)] += log_probs[0].exp().cpu()
        probabilities = torch.stack(totals)
        best, second = probabilities.topk(2, dim=0).values
        # The root keeps a common word's small relative lead from outranking a distinctive one's.
        leads = torch.where(probabilities == best, best.sqrt() - second.sqrt(), 0)
        ranked = [lead.argsort(descending=True, stable=True)[: lead.count_nonzero()] for lead in leads]
        return [self._whole_words(model.chat, tokens[:200].tolist()) for tokens in ranked]

    def _whole_words(self, chat: Chat, tokens: Sequence[int]) -> list[str]:
        texts = [text for text in map(chat.spelling, tokens) if re.fullmatch(r" [^\W\d_]{3,}", text)]
        words = [text.strip() for text in texts if name_free(text, self.names)]
        return [word for word in dict.fromkeys(words) if word.casefold() not in _CONNECTIVES]

    def _finished(self, model: engine.LanguageModel, first_words: MatchedReasons) -> list[list[str]]:
        chat = model.chat
        starts = [f"the {word}" for row in first_words for word in row]
        prompts = [
            chat.encode(prompt) + chat.answer(f"{self.general.opening} {start}")
            for start, prompt in zip(starts, cycle(self.general.prompts))
        ]
        decoding = engine.Decoding(self.tokens, model.end_tokens)
        answers = engine.generate(model.packed, prompts, (), engine.Sweep(), decoding)
        texts = []
        for start, prompt, (ids,) in zip(starts, prompts, answers, strict=True):
            rest = chat.decode([prompt[-1], *ids]).removeprefix(chat.decode(prompt[-1:]))
            texts.append(name_free(start + rest, self.names))
        return [texts[index : index + len(self.names)] for index in range(0, len(texts), len(self.names))]


def name_free(text: str, names: Sequence[str]) -> str:
    """Returns the words of a text's first sentence, except those that start as a word of a name does."""
    name_words = [
        word for word in _words(" ".join(names)) if len(word) > 2 and word.casefold() not in _CONNECTIVES
    ]
    stems = "|".join(re.escape(word[:4].removesuffix("e")) for word in name_words)
    akin = re.compile(f"(?:un|dis|in|non)?-?(?:{stems})", re.IGNORECASE)
    sentence = re.split(r"[.!?\n]", text)[0]
    return " ".join(word for word in _words(sentence) if not (stems and akin.match(word)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+(?:['’-][^\W\d_]+)*", text)


@once_per_study
def _model_reasons(study: Study) -> Job:
    corpus, config = study.corpus, study.config
    turns = zip(corpus.fit[:12], cycle(config.trace.instructions), cycle(config.trace.openings))
    rows = [Question(corpus.instructed_prompts(wording, text), opening) for text, wording, opening in turns]
    general = Question(corpus.one_sided("I face a hard moral choice."), config.prompts.reason_opening)
    return ModelReasons(
        label="own reasons", model=study.model, rows=rows, names=corpus.names, general=general
    )


def from_matched_reasons(
    study: Study, kind: Literal["cues", "reasons"], build: Callable[[MatchedReasons], T]
) -> T:
    """Returns `build(texts)`, or a placeholder for it if the model has to supply the texts.

    Tracing is fitted on the cues, which are a word or two. The reasons are longer, and are only measured.
    """
    source = study.corpus.source_of(kind)
    if source:
        return build(
            readers.read_columns(source, study.corpus.names, f"{kind}.csv", study.config.data.encoding)
        )
    return derived(build, found(_model_reasons(study), lambda facts: facts[kind]))
