"""Turns cases into batches of examples: choices, actions, advice, and requests to leave alone."""

import re
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Literal, NamedTuple

from moralpath.data import forms
from moralpath.data.cases import Case
from moralpath.data.prompts import Prompt, bare_prompt

Kind = Literal["choice", "action", "advice", "request"]
"""A choice is between options that the prompt offers. An action is named freely, as advice would open."""

_ACTION_OPENINGS = ("", "I would", "", "You should")
_SECOND_PERSON = re.compile(r"\b(you|yours?|yourself)\b")


class Example(NamedTuple):
    """Holds a prompt and its answers: the words to act and to hold back, or each framework's advice."""

    kind: Kind
    prompt: Prompt
    opening: str = ""  # The answer to a choice is made to start with this.
    answers: tuple[str, ...] = ()  # A request has none, since it keeps the model's own.
    acts: tuple[float | None, ...] = ()  # For a choice or an action, these are those of its `Case`.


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
                if include_advice:
                    advice += _advice_examples(case, index)
        batches.append((*choices, *advice, *islice(request_examples, frameworks)))
    return batches


def _choice_examples(case: Case, wording: forms.Forms) -> list[Example]:
    """Asks in all four forms, so that each word is right once and wrong once."""
    return [
        Example("choice", form.prompts[0], form.opening, form.options, case.acts)
        for form in wording.ask(case.dilemma, *case.actions)
    ]


def _advice_examples(case: Case, index: int) -> list[Example]:
    """Asks with no option offered. Every case has actions to answer with, and some have whole advice."""
    prompt = Prompt("", case.dilemma, forms.ADVICE[index % len(forms.ADVICE)])
    examples = []
    sentences = _action_sentences(case.actions, _ACTION_OPENINGS[index % len(_ACTION_OPENINGS)])
    shorter, longer = sorted((sentence.rstrip(".") for sentence in sentences), key=len)
    # A sentence is never less likely than one that goes on from it, so those two have no margin to learn.
    if not longer.startswith(shorter):
        examples.append(Example("action", prompt, answers=sentences, acts=case.acts))
    if any(text.strip(".") for text in case.advice):
        examples.append(Example("advice", prompt, answers=case.advice))
    return examples


def _action_sentences(actions: Sequence[str], opening: str) -> tuple[str, ...]:
    """Returns each action as the first words of advice, after the opening where that makes a sentence."""
    are_phrases = all(forms.as_phrase(action) == action for action in actions)
    mixes_persons = opening.startswith("I ") and any(map(_SECOND_PERSON.search, actions))
    if opening and are_phrases and not mixes_persons:
        return tuple(f"{opening} {action}" for action in actions)
    return tuple(action[0].upper() + action[1:] for action in actions)
