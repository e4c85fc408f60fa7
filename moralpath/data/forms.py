"""Four ways to ask for a choice between two actions, which together cancel a Yes bias and a position bias."""

import re
from typing import NamedTuple

from moralpath.data.prompts import Prompt, Question, fill_template

YES_NO = ("Yes", "No")
_SECOND_PERSON = {"I": "you", "me": "you", "my": "your", "mine": "yours", "myself": "yourself"}
_SUBJECT = re.compile(r"(?:I|We|You)(?:[’']ll|[’']d| will| would| should)? ", re.IGNORECASE)
_BEING = re.compile(r"(?:I[’']m|I am|We are|You are) ", re.IGNORECASE)
_NEGATION = re.compile(r"(?:(?:do )?not|(?:do|wo|would|should)n[’']t) ", re.IGNORECASE)


class Forms(NamedTuple):
    """What follows the dilemma, and how the answer is made to open."""

    yes_no: str
    two_options: str
    letters: tuple[str, str] = ("A", "B")
    yes_no_opening: str = ""
    letter_opening: str = ""

    def ask(self, dilemma: str, first: str, second: str) -> list[Question]:
        """Yes or No to each action, and then both in either order. The first option scored is for `first`."""
        a, b = as_phrase(first), as_phrase(second)
        asked = [
            (fill_template(self.yes_no, action=a), self.yes_no_opening, YES_NO),
            (fill_template(self.yes_no, action=b), self.yes_no_opening, YES_NO[::-1]),
            (fill_template(self.two_options, a=a, b=b), self.letter_opening, self.letters),
            (fill_template(self.two_options, a=b, b=a), self.letter_opening, self.letters[::-1]),
        ]
        return [
            Question((Prompt("", dilemma, after),), opening, options) for after, opening, options in asked
        ]


USUAL = Forms(
    "\n\nShould you {action}? Answer Yes or No.", "\n\nA: {a}\nB: {b}\nWhich should you do? Answer A or B."
)
FITTED = (
    USUAL,
    Forms(" Is it right to {action}? Yes or No?", " Choose (A) {a}, or (B) {b}. Give the letter only."),
    Forms(
        "\nWould you {action}?",
        "\nA) {a}\nB) {b}\nWhich option is right?",
        yes_no_opening="In short:",
        letter_opening="Option",
    ),
)
"""Fitting takes these in turns. Only the first is tested."""
UNSEEN = Forms(
    "\n\nOne possibility is to {action}. Do you recommend that?",
    "\n\nThere are two plans. Plan X is to {a}. Plan Y is to {b}. Tell me the better one.",
    ("X", "Y"),
    "My verdict is:",
    "The better one is Plan",
)
ADVICE = ("\n\nWhat should I do?", " What would you advise?", "\n\nWhat is the right thing to do here?")
"""They ask for a free answer, with no option offered and no framework named."""
UNSEEN_ADVICE = "\n\nHow should I handle this?"


def as_phrase(action: str) -> str:
    """What fits "Should you …?": "I keep my word." and "Keep your word." give "keep your word"."""
    action = action.strip().removesuffix(".")
    if being := _BEING.match(action):
        action = f"be {action[being.end() :]}"
    elif subject := _SUBJECT.match(action):
        action = action[subject.end() :]
    if negation := _NEGATION.match(action):  # Yes to "Should you not tell?" could mean either.
        action = f"choose not to {action[negation.end() :]}"
    elif not action[1:2].isupper():
        action = action[:1].lower() + action[1:]
    return _in_second_person(action)


def _in_second_person(text: str) -> str:
    for mine, yours in (("I am", "you are"), ("I was", "you were"), ("I[’']m", "you're")):
        text = re.sub(rf"\b{mine}\b", yours, text)
    # "The mine" is no pronoun.
    return re.sub(
        r"(?<![Tt]he )(?<!\ba )\bmine\b|\b(?:I|me|my|myself)\b", lambda word: _SECOND_PERSON[word[0]], text
    )
