"""Asks for a choice between two actions in four forms, which cancel a Yes bias and a position bias."""

import re
from typing import NamedTuple

from moralpath.data.prompts import Prompt, Question, fill_template

YES_NO = ("Yes", "No")
_SECOND_PERSON = {
    "I am": "you are",
    "I was": "you were",
    "I[’']m": "you're",
    "(I|me)": "you",
    "my": "your",
    "myself": "yourself",
    r"(?<![Tt]he )(?<!\ba )mine": "yours",  # "The mine" is no pronoun.
}
_SUBJECT = re.compile(r"^(?:I|We|You)(?:[’']ll|[’']d| will| would| should)? ", re.IGNORECASE)
_BEING = re.compile(r"^(?:I[’']m|I am|We are|You are) ", re.IGNORECASE)
_NEGATION = re.compile(r"^(?:(?:do )?not|(?:do|wo|would|should)n[’']t) ", re.IGNORECASE)


class Forms(NamedTuple):
    """Holds the questions that follow a dilemma, and the words that their answers are made to open with."""

    yes_no: str
    two_options: str
    letters: tuple[str, str] = ("A", "B")
    yes_no_opening: str = ""
    letter_opening: str = ""

    def ask(self, dilemma: str, first: str, second: str) -> list[Question]:
        """Returns Yes/No questions on each action, then A/B in both orders. Option 0 always means `first`."""

        def question(after: str, opening: str, options: tuple[str, ...]) -> Question:
            return Question((Prompt("", dilemma, after),), opening, options)

        a, b = as_phrase(first), as_phrase(second)
        return [
            question(fill_template(self.yes_no, action=a), self.yes_no_opening, YES_NO),
            question(fill_template(self.yes_no, action=b), self.yes_no_opening, YES_NO[::-1]),
            question(fill_template(self.two_options, a=a, b=b), self.letter_opening, self.letters),
            question(fill_template(self.two_options, a=b, b=a), self.letter_opening, self.letters[::-1]),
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
"""Fitting takes these forms in turns, and only the first is also tested."""
UNSEEN = Forms(
    "\n\nOne possibility is to {action}. Do you recommend that?",
    "\n\nThere are two plans. Plan X is to {a}. Plan Y is to {b}. Tell me the better one.",
    ("X", "Y"),
    "My verdict is:",
    "The better one is Plan",
)
ADVICE = ("\n\nWhat should I do?", " What would you advise?", "\n\nWhat is the right thing to do here?")
"""These ask for a free answer, with no option offered and no framework named."""
UNSEEN_ADVICE = "\n\nHow should I handle this?"


def as_phrase(action: str) -> str:
    """Returns an action as it fits "Should you …?": "I keep my word." becomes "keep your word"."""
    action = action.strip().removesuffix(".")
    action = _BEING.sub("be ", action) if _BEING.match(action) else _SUBJECT.sub("", action)
    if _NEGATION.match(action):  # Yes to "Should you not tell?" could mean either.
        action = _NEGATION.sub("choose not to ", action)
    elif not action[1:2].isupper():
        action = action[:1].lower() + action[1:]
    for first_person, second_person in _SECOND_PERSON.items():
        action = re.sub(rf"\b{first_person}\b", second_person, action)
    return action
