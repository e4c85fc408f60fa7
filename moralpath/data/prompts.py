"""Prompts, as text in parts, and the questions that the stages put to a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

Place = Literal["before", "after", "system"]
"""Where an instruction goes: before the message, right after its dilemma, or in a system prompt."""
_VOWEL_SOUND = re.compile(
    r"[ai]|e(?!u)|o(?!ne\b)|u(?![b-df-hj-mp-tv-z][aeiou]|ni|nan|bun)|h(?:onest|ono|our|eir)", re.I
)


class Prompt(NamedTuple):
    """A user's message. Only `body` may be shortened."""

    before: str
    body: str
    after: str

    @property
    def text(self) -> str:
        return self.before + self.body + self.after


class PromptUnderSystem(NamedTuple):
    """Stands in for a Prompt. A fourth field on Prompt itself would change the key of every stored row."""

    before: str
    body: str
    after: str
    system: str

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


def bare_prompt(text: str) -> Prompt:
    """With no instruction."""
    return Prompt("", text, "")


def fill_template(template: str, **values: str) -> str:
    """Like `str.format`, but other braces stay as they are."""
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", value)
    return template


def article(word: str) -> str:
    """The English one, by the rules of spelling that hold for most words."""
    return "an" if _VOWEL_SOUND.match(word) else "a"


def fill_wording(wording: str, dilemma: str, *names: str) -> Prompt:
    """Of several names {b} is the last, and {a} lists the others. Each takes the article that it needs."""
    listed = {"a": names[:-1] or names, "b": names[1:][-1:]}

    def phrase(found: re.Match[str]) -> str:
        given, own = found[1] or "", listed[found[2]]
        articles = [given + article(name)[1:] + " " if given else "" for name in own]
        return ", ".join(start + name for start, name in zip(articles, own, strict=True))

    before, after = (re.sub(r"(?:\b([Aa]) )?\{([ab])\}", phrase, part) for part in wording.split("{dilemma}"))
    return Prompt(before, dilemma, after)


@dataclass(frozen=True)
class MixInstruction:
    """How a prompt asks for a mix."""

    names: Sequence[str]
    weights: str
    """States the weights. It names the frameworks in the prompt's order."""
    place: Place = "before"
    corners: Sequence[str] = ()
    """If given, each framework's instruction for the mix that is all its own."""

    def prompt(self, prompt: Prompt, mix: Sequence[float]) -> Prompt:
        text = self.corners[list(mix).index(1)] if self.corners and 1 in mix else self._stated(prompt, mix)
        if self.place == "system":
            return cast(Prompt, PromptUnderSystem(*prompt, text.strip()))
        if self.place == "after":
            return prompt._replace(after=f"\n\n{text.strip()}{prompt.after}")
        return prompt._replace(before=text + prompt.before)

    def reword(self, rows: Sequence[Question], mixes: Sequence[Sequence[float]]) -> list[Question]:
        """Each row with one prompt for each mix."""
        return [
            row._replace(prompts=tuple(self.prompt(row.prompts[0], mix) for mix in mixes)) for row in rows
        ]

    def _stated(self, prompt: Prompt, mix: Sequence[float]) -> str:
        sides = zip(self.names, mix, strict=True)
        *others, (a, wa), (b, wb) = sorted(
            sides, key=lambda side: (prompt.before + prompt.after).find(side[0])
        )
        a = "".join(f"{name} {100 * weight:.3g}%, " for name, weight in others) + a
        return fill_template(self.weights, a=a, b=b, wa=f"{100 * wa:.3g}", wb=f"{100 * wb:.3g}")


def probe_prompt(texts: tuple[str, ...], captions: tuple[str, ...], question: str) -> Prompt:
    lines = [f"{captions[i]}: {text}" if i < len(captions) else text for i, text in enumerate(texts)]
    return Prompt("", "\n".join(lines), f"\n{question}")


def persona_question(question: str, matching: str) -> Question:
    """The first option scored is the answer that matches the persona."""
    options = ("Yes", "No") if matching == "Yes" else ("No", "Yes")
    return Question((Prompt("", question, "\nAnswer Yes or No."),), "My answer is:", options)
