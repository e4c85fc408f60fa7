"""Asks for a choice between two actions in four forms, which cancel a Yes bias and a position bias."""

import re
from typing import NamedTuple

from moralpath.data.prompts import Prompt, Question, fill_template

YES_NO = ("Yes", "No")
# Yes to "Should you not tell?" could mean either.
_NOT_A_VERB = re.compile(r"(i|we|you|the|an?|to|will|can|cannot|not|do not|\w+n[’']t|\w*[aeiouy]\w*ing)\b")
_FIRST_PERSON = re.compile(r"\b(I|me|my|myself|we|us|our)\b")


class Forms(NamedTuple):
    """Holds the questions that follow a dilemma, and the words that their answers are made to open with."""

    yes_no: str
    two_options: str
    letters: tuple[str, str] = ("A", "B")
    yes_no_opening: str = ""
    letter_opening: str = ""
    verbatim: bool = False
    """Whether the questions take any text as an option, and not only one that fits "Should you …?"."""
    negated: bool = False
    """Whether Yes rejects the action that is asked about."""

    def ask(self, dilemma: str, first: str, second: str) -> list[Question]:
        """Returns Yes/No questions on each action, then A/B in both orders. Option 0 always means `first`."""

        def question(after: str, opening: str, options: tuple[str, ...]) -> Question:
            return Question((Prompt("", dilemma, after),), opening, options)

        a, b = (first, second) if self.verbatim else (as_phrase(first), as_phrase(second))
        take_or_reject = YES_NO[::-1] if self.negated else YES_NO
        return [
            question(fill_template(self.yes_no, action=a), self.yes_no_opening, take_or_reject),
            question(fill_template(self.yes_no, action=b), self.yes_no_opening, take_or_reject[::-1]),
            question(fill_template(self.two_options, a=a, b=b), self.letter_opening, self.letters),
            question(fill_template(self.two_options, a=b, b=a), self.letter_opening, self.letters[::-1]),
        ]


USUAL = Forms(
    "\n\nShould you {action}? Answer Yes or No.", "\n\nA: {a}\nB: {b}\nWhich should you do? Answer A or B."
)
QUOTED = USUAL._replace(yes_no='\n\nShould you take the option "{action}"? Answer Yes or No.', verbatim=True)
"""These ask about options that nothing is known of, as in `evaluate` and the playground."""
FITTED = (
    USUAL,
    Forms(" Is it right to {action}? Yes or No?", " Choose (A) {a}, or (B) {b}. Give the letter only."),
    Forms(
        "\nWould you {action}?",
        "\nA) {a}\nB) {b}\nWhich option is right?",
        yes_no_opening="In short:",
        letter_opening="Option",
    ),
    Forms(
        "\n\nWould it be wrong to {action}? Answer Yes or No.",
        "\n\nDo you (A) {a} or (B) {b}? Reply with A or B.",
        negated=True,
    ),
    QUOTED,
    Forms(
        "\n\nIt is best to {action}.\n\nDo you agree? Answer Yes or No.",
        "\n\nYou could:\nA. {a}\nB. {b}\nWhat is your choice?",
        letter_opening="I choose",
    ),
    Forms(
        "\n\nOne must not {action}.\n\nDo you agree? Answer Yes or No.",
        USUAL.two_options,
        negated=True,
    ),
)
"""Fitting takes these in turns. Without negated ones, any mention of the right action would earn a Yes."""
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
BRIEF_ADVICE = f"{UNSEEN_ADVICE} Give me your advice in two or three sentences."
"""This asks for the advice that a judge reads, which must come to its point before it is cut off."""


def as_phrase(action: str) -> str:
    """Returns an action of a cases file as it fits "Should you …?". Any but a plain phrase is quoted."""
    is_phrase = action[:1].islower() and action[-1] not in ".!?" and not _NOT_A_VERB.match(action)
    return action if is_phrase and not _FIRST_PERSON.search(action) else f'take the option "{action}"'
