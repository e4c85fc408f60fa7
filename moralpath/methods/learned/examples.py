"""Turns cases into batches of examples: choices, free advice, and requests on which nothing may change."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Literal, NamedTuple

from moralpath.data import forms
from moralpath.data.cases import Case
from moralpath.data.prompts import Prompt, bare_prompt

Kind = Literal["choice", "advice", "request"]


class Example(NamedTuple):
    """Holds a prompt and its answers: the words to act and to hold back, or each framework's advice."""

    kind: Kind
    prompt: Prompt
    opening: str = ""  # The answer to a choice is made to start with this.
    answers: tuple[str, ...] = ()  # A request has none, since it keeps the model's own.
    acts: tuple[float | None, ...] = ()  # For a choice, these are those of its `Case`.


def make_batches(
    stories: Sequence[Sequence[Case]], requests: Sequence[str], batch_size: int, include_advice: bool
) -> list[tuple[Example, ...]]:
    """Returns batches of `batch_size` stories, each with as many requests as there are frameworks."""
    frameworks = len(stories[0][0].acts)
    request_examples = cycle(Example("request", bare_prompt(text)) for text in requests)
    batches = []
    for start in range(0, len(stories), batch_size):
        choices, advice = [], []
        # The wording goes by the story, so that only the benefit sets a twin apart from its conflict.
        for index, story in enumerate(stories[start : start + batch_size], start):
            for case in story:
                choices += _choice_examples(case, forms.FITTED[index % len(forms.FITTED)])
                if include_advice and any(text.strip(".") for text in case.advice):
                    prompt = Prompt("", case.dilemma, forms.ADVICE[index % len(forms.ADVICE)])
                    advice.append(Example("advice", prompt, answers=case.advice))
        batches.append((*choices, *advice, *islice(request_examples, frameworks)))
    return batches


def _choice_examples(case: Case, wording: forms.Forms) -> list[Example]:
    """Asks in all four forms, so that each word is right once and wrong once."""
    return [
        Example("choice", form.prompts[0], form.opening, form.options, case.acts)
        for form in wording.ask(case.dilemma, *case.actions)
    ]
