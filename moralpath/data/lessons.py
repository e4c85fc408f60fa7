"""What `learned` is taught, in batches: choices, free advice, and requests on which nothing may change."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Literal, NamedTuple

from moralpath.data import forms
from moralpath.data.cases import Case
from moralpath.data.prompts import Prompt, bare_prompt


class Example(NamedTuple):
    kind: Literal["choice", "advice", "request"]
    prompt: Prompt
    opening: str = ""
    answers: tuple[str, ...] = ()
    """Each framework's: the word that picks an option, or a whole answer. A request keeps the model's own."""


Lesson = tuple[Example, ...]
"""One batch, which is read once and stored as one entry."""


def lessons(
    stories: Sequence[Sequence[Case]], requests: Sequence[str], size: int, advice: bool
) -> list[Lesson]:
    """Of `size` stories and two requests each. A twin is asked just as its conflict is, and in its batch."""
    batches, turns = [], cycle(requests)
    for start in range(0, len(stories), size):
        numbered = [
            (case, turn) for turn, story in enumerate(stories[start : start + size], start) for case in story
        ]
        examples = [example for case, turn in numbered for example in _choices(case, turn)]
        examples += [_advice(case, turn) for case, turn in numbered if advice and case.advice]
        batches.append((*examples, *(Example("request", bare_prompt(text)) for text in islice(turns, 2))))
    return batches


def _choices(case: Case, turn: int) -> list[Example]:
    """All four forms, so that each answer is right once and wrong once, and the story alone gives no hint."""
    asked = forms.FITTED[turn % len(forms.FITTED)].ask(case.dilemma, *case.actions)
    return [
        Example("choice", row.prompts[0], row.opening, tuple(row.options[pick] for pick in case.picks))
        for row in asked
    ]


def _advice(case: Case, turn: int) -> Example:
    return Example(
        "advice", Prompt("", case.dilemma, forms.ADVICE[turn % len(forms.ADVICE)]), "", case.advice
    )
