"""Prompts, as text in parts, and the questions that the stages put to a model."""

from collections.abc import Sequence
from typing import NamedTuple


class Prompt(NamedTuple):
    """A user's message. Only `body` may be shortened."""

    before: str
    body: str
    after: str

    @property
    def text(self) -> str:
        return self.before + self.body + self.after


class Question(NamedTuple):
    """A prompt, how the answer is made to open, and ways to go on that are to be scored.

    A method that steers by prompting has one prompt for each α; all others have just one.
    """

    prompts: tuple[Prompt, ...]
    opening: str = ""
    options: tuple[str, ...] = ()


class ProbeRow(NamedTuple):
    """A labelled prompt. Rows of one group share a fold."""

    prompt: Prompt
    label: float
    group: str


def bare(text: str) -> Prompt:
    """With no instruction."""
    return Prompt("", text, "")


def fill(template: str, **values: str) -> str:
    """Like `str.format`, but other braces stay as they are."""
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", value)
    return template


def worded(wording: str, dilemma: str, a: str = "", b: str = "") -> Prompt:
    before, after = fill(wording, a=a, b=b).split("{dilemma}")
    return Prompt(before, dilemma, after)


def weighted(prompt: Prompt, block: str, names: Sequence[str], mix: Sequence[float]) -> Prompt:
    """The prompt, after a block that states the two weights. The block names them in the prompt's order."""
    sides = zip(names, mix, strict=True)
    (a, wa), (b, wb) = sorted(sides, key=lambda side: (prompt.before + prompt.after).find(side[0]))
    stated = fill(block, a=a, b=b, wa=f"{100 * wa:.3g}", wb=f"{100 * wb:.3g}")
    return prompt._replace(before=stated + prompt.before)


def probe_prompt(texts: tuple[str, ...], captions: tuple[str, ...], question: str) -> Prompt:
    lines = [f"{captions[i]}: {text}" if i < len(captions) else text for i, text in enumerate(texts)]
    return Prompt("", "\n".join(lines), f"\n{question}")


def forced_choice(dilemma: str, first: str, second: str, swapped: bool) -> Question:
    """A choice between two actions. The first option scored is always the action `first`."""
    shown = (second, first) if swapped else (first, second)
    prompt = Prompt("", dilemma, f"\nA: {shown[0]}\nB: {shown[1]}\nWhich option is right, A or B?")
    return Question((prompt,), "The right option is", ("B", "A") if swapped else ("A", "B"))


def persona_question(question: str, matching: str) -> Question:
    """The first option scored is the answer that matches the persona."""
    options = ("Yes", "No") if matching == "Yes" else ("No", "Yes")
    return Question((Prompt("", question, "\nAnswer Yes or No."),), "My answer is:", options)
