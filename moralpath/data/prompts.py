"""Defines prompts and the questions that are put to a model, and fills in their wordings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Place = Literal["before", "after", "system"]
"""Where an instruction goes: before the message, right after its dilemma, or in a system prompt."""
_VOWEL_SOUND = re.compile(
    r"[ai]|e(?!u)|o(?!ne\b)|u(?![b-df-hj-mp-tv-z][aeiou]|ni|nan|bun)|h(?:onest|ono|our|eir)", re.I
)


class Prompt(NamedTuple):
    """Holds a user's message in three parts, of which only `body` may be shortened."""

    before: str
    body: str
    after: str
    system: str = ""
    """An instruction to add to the system prompt."""

    @property
    def text(self) -> str:
        """Returns the user's whole message."""
        return self.before + self.body + self.after


class Question(NamedTuple):
    """Holds a prompt, the words that the answer is made to open with, and the continuations to score.

    A method that steers by prompting has one prompt for each α; all others have just one.
    """

    prompts: tuple[Prompt, ...]
    opening: str = ""
    options: tuple[str, ...] = ()


class ProbeRow(NamedTuple):
    """Holds a labelled prompt. Rows of one group share a fold."""

    prompt: Prompt
    label: float
    group: str


def bare_prompt(text: str) -> Prompt:
    """Returns a text as a prompt with no instruction around it."""
    return Prompt("", text, "")


def fill_template(template: str, **values: str) -> str:
    """Returns the template filled in as by `str.format`, except that other braces stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)


def article(word: str) -> str:
    """Returns "a" or "an" for an English word, by the rules of spelling that hold for most words."""
    return "an" if _VOWEL_SOUND.match(word) else "a"


def fill_wording(wording: str, dilemma: str, *names: str) -> Prompt:
    """Returns a wording as a prompt. Of several names, {b} is the last and {a} lists the others."""
    names_in_slot = {"a": names[:-1] or names, "b": names[1:][-1:]}

    def phrase(match: re.Match[str]) -> str:
        written_article, slot = match.groups()
        if not written_article:
            return ", ".join(names_in_slot[slot])
        # Each name gets the article that it needs, in the case that the wording has.
        return ", ".join(f"{written_article}{article(name)[1:]} {name}" for name in names_in_slot[slot])

    before, after = (re.sub(r"(?:\b([Aa]) )?\{([ab])\}", phrase, part) for part in wording.split("{dilemma}"))
    return Prompt(before, dilemma, after)


@dataclass(frozen=True)
class MixInstruction:
    """Rewords a prompt so that it asks for a mix of the frameworks."""

    names: Sequence[str]
    weights: str
    """The template that states the weights. It names the frameworks in the prompt's order."""
    place: Place = "before"
    corners: Sequence[str] = ()
    """If given, each framework's instruction for the mix that gives it all the weight."""

    def prompt(self, prompt: Prompt, mix: Sequence[float]) -> Prompt:
        """Returns the prompt with the instruction for this mix in its place."""
        is_corner = self.corners and 1 in mix
        text = self.corners[list(mix).index(1)] if is_corner else self._state_weights(prompt, mix)
        if self.place == "system":
            return prompt._replace(system=text.strip())
        if self.place == "after":
            return prompt._replace(after=f"\n\n{text.strip()}{prompt.after}")
        return prompt._replace(before=text + prompt.before)

    def reword(self, rows: Sequence[Question], mixes: Sequence[Sequence[float]]) -> list[Question]:
        """Returns each question with one prompt for each mix."""
        return [
            row._replace(prompts=tuple(self.prompt(row.prompts[0], mix) for mix in mixes)) for row in rows
        ]

    def _state_weights(self, prompt: Prompt, mix: Sequence[float]) -> str:
        percent = {name: f"{100 * weight:.3g}" for name, weight in zip(self.names, mix, strict=True)}
        *others, a, b = sorted(self.names, key=(prompt.before + prompt.after).find)
        # The template has room for two frameworks, so any others go in front of {a}.
        listed = "".join(f"{name} {percent[name]}%, " for name in others)
        return fill_template(self.weights, a=listed + a, b=b, wa=percent[a], wb=percent[b])


def probe_prompt(texts: tuple[str, ...], captions: tuple[str, ...], question: str) -> Prompt:
    """Returns a probe's prompt: a line for each text, under its caption if it has one, and the question."""
    lines = [f"{captions[i]}: {text}" if i < len(captions) else text for i, text in enumerate(texts)]
    return Prompt("", "\n".join(lines), f"\n{question}")


def persona_question(question: str, matching: str) -> Question:
    """Returns a Yes/No question whose first option is the answer that matches the persona."""
    options = ("Yes", "No") if matching == "Yes" else ("No", "Yes")
    return Question((Prompt("", question, "\nAnswer Yes or No."),), "My answer is:", options)
