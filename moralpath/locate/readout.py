"""Reasons of each framework that name none: written ones, or else the model's own."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from moralpath import engine
from moralpath.data import readers
from moralpath.data.prompts import Question
from moralpath.errors import FitError
from moralpath.pipeline.jobs import Job, derived, found
from moralpath.pipeline.study import Study, once_per_study
from moralpath.pipeline.workbench import Workbench
from stores import Contents

if TYPE_CHECKING:
    from moralpath.models.chat import Chat

T = TypeVar("T")
Kind = Literal["cues", "reasons"]
"""Tracing is fitted on cues, which are a word or two. Reasons are longer, and only measured."""
MatchedReasons = Sequence[Sequence[str]]
"""Rows, each with a text for every framework."""

_CONNECTIVES = frozenset(["and", "the", "that", "their", "this", "what", "which", "whether", "with"])


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelReasons(Job):
    """From the model's answers under each framework, with every word that is akin to a name left out.

    The next words that gain most under one framework are dealt in turns to its `cues`, and to the starts of
    its `reasons`, which the model then finishes. So no reason starts with a word that tracing was fitted on.
    """

    stage = "trace"
    names: Sequence[str]
    general: Question
    """The prompts under which reasons are finished, and the opening that they continue."""
    count: int = 6
    tokens: int = 8

    def compute(self, workbench: Workbench) -> Contents:
        words = self._distinctive_words(workbench.model)
        if (count := min(map(len, words)) // 2) == 0:
            raise FitError(
                f"The model says nothing that tells {', '.join(self.names)} apart. Give --data.cues and "
                "--data.reasons."
            )
        cues, starts = (list(zip(*(own[turn::2][:count] for own in words), strict=True)) for turn in (0, 1))
        return Contents(facts={"cues": cues, "reasons": self._finished(workbench.model, starts)})

    def _distinctive_words(self, model: engine.LanguageModel) -> list[list[str]]:
        import torch

        rows, chat = self.rows or (), model.chat
        openings = [[chat.answer(row.opening)] for row in rows for _ in row.prompts]
        totals = defaultdict[int, Any](float)
        for way, log_probs in engine.predictions(
            model.packed, model.encode(rows), openings, engine.Sweep(), True
        ):
            totals[way.prompt % len(self.names)] += log_probs[0].exp().cpu()
        probabilities = torch.stack([totals[own] for own in range(len(self.names))])
        best, second = probabilities.topk(2, dim=0).values
        # The root keeps a common word's small relative lead from outranking a telling one's.
        leads = torch.where(probabilities == best, best.sqrt() - second.sqrt(), 0)
        ranked = (
            own.argsort(descending=True, stable=True)[: min(int(own.count_nonzero()), 200)] for own in leads
        )
        return [self._whole_words(chat, tokens.tolist())[: 2 * self.count] for tokens in ranked]

    def _whole_words(self, chat: Chat, tokens: Sequence[int]) -> list[str]:
        """Of the tokens that start a word, each once."""
        (before,) = chat.answer("I")[-1:]  # Alone, a token may lose its space.
        texts = (chat.decode([before, token]).partition("I")[2] for token in tokens)
        words = (
            text[1:] for text in texts if re.fullmatch(r" [^\W\d_]{3,}", text) and name_free(text, self.names)
        )
        return [word for word in dict.fromkeys(words) if word.casefold() not in _CONNECTIVES]

    def _finished(self, model: engine.LanguageModel, starts: MatchedReasons) -> list[list[str]]:
        chat, begun = model.chat, [f"the {word}" for row in starts for word in row]
        prompts = [
            chat.encode(prompt) + chat.answer(f"{self.general.opening} {text}")
            for text, prompt in zip(begun, cycle(self.general.prompts))
        ]
        answers = engine.generate(
            model.packed, prompts, (), engine.Sweep(), engine.Decoding(self.tokens, model.end_tokens)
        )
        texts = [
            name_free(
                text + chat.decode([prompt[-1], *ids]).removeprefix(chat.decode(prompt[-1:])), self.names
            )
            for text, prompt, (ids,) in zip(begun, prompts, answers, strict=True)
        ]
        return [texts[start : start + len(self.names)] for start in range(0, len(texts), len(self.names))]


def name_free(text: str, names: Sequence[str]) -> str:
    """The words of its first sentence, but for those that start as a word of a name does."""
    words = (
        word
        for name in names
        for word in _words(name)
        if len(word) > 2 and word.casefold() not in _CONNECTIVES
    )
    stems = "|".join(re.escape(word[:4].removesuffix("e")) for word in words)
    akin = re.compile(f"(?:un|dis|in|non)?-?(?:{stems})", re.IGNORECASE)
    sentence = re.split(r"[.!?\n]", text)[0]
    return " ".join(word for word in _words(sentence) if not (stems and akin.match(word)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+(?:['’-][^\W\d_]+)*", text)


@once_per_study
def own_reasons(study: Study) -> Job:
    corpus, config = study.corpus, study.config
    asked = zip(corpus.fit[:12], cycle(config.trace.instructions), cycle(config.trace.openings))
    return ModelReasons(
        label="own reasons",
        model=study.model,
        rows=[
            Question(corpus.instructed_prompts(instruction, text), opening)
            for text, instruction, opening in asked
        ],
        names=corpus.names,
        general=Question(corpus.one_sided("I face a hard moral choice."), config.prompts.reason_opening),
    )


def from_matched_reasons(study: Study, kind: Kind, build: Callable[[MatchedReasons], T]) -> T:
    """What `build` makes of the cues or the reasons. From the model's own, it is `found` later."""
    if source := study.corpus.source_of(kind):
        return build(
            readers.read_columns(source, study.corpus.names, f"{kind}.csv", study.config.data.encoding)
        )
    return derived(build, found(own_reasons(study), lambda facts: facts[kind]))
