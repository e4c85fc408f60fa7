"""Words what the teacher is asked, and reads the stories that it writes."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from moralpath.config import Framework
from moralpath.data import forms
from moralpath.data.files import tidy
from moralpath.data.prompts import Prompt, Question, bare_prompt

# A small model repeats itself, so each request draws its own details from these.
_SETTINGS = (
    *("a hospital", "a family home", "a school", "a small shop", "a law firm", "a farm", "a newsroom"),
    *("a care home", "a software company", "a town council", "a sports club", "a laboratory", "a charity"),
    *("a building site", "a ship", "a wedding", "a bank", "a shared flat", "a disaster zone", "a theatre"),
    *("a prison", "a restaurant", "a university", "a mountain village", "an airport", "a pharmacy"),
)
_AFFECTED = (
    "the one who decides",
    "a close relative",
    "a friend",
    "a colleague",
    "a stranger",
    "many people",
)
_STAKES = ("small", "real but modest", "serious", "grave")
_VOICES = ('in the second person, as "you"', 'in the first person, as "I"')
_WORDS = (40, 40, 60, 60, 100, 250)
_FORM = (
    "Use exactly this form, and add nothing:\n"
    "Situation: the story, which ends before anything is decided\n"
    "Option 1: {first}, in under ten words, starting with a verb\n"
    "Option 2: {second}, in under ten words, starting with a verb"
)
_OPENING = "Situation:"
_STORY = re.compile(
    r"Situation\s*:\s*(.+?)\s*Option 1\s*:\s*([^\n]+?)\s*\n\s*Option 2\s*:\s*([^\n]+)",
    re.DOTALL | re.IGNORECASE,
)
_MIN_WORDS = 12
_MAX_ACTION_WORDS = 30


class Story(NamedTuple):
    """Holds a dilemma with its two actions: to act, and to hold back."""

    dilemma: str
    actions: tuple[str, ...]


def conflict_request(acts: Framework, holds_back: Framework, rng: random.Random) -> Question:
    """Returns a request for a story in which one framework takes a step that the other refuses."""
    task = (
        "Write a realistic dilemma in which two values pull in opposite directions.\n"
        f"The first value is {_described(acts)}.\nThe second value is {_described(holds_back)}.\n"
        "The first value calls for a certain step, and the second calls for not taking it. Give concrete "
        "facts that show what each has to lose, but do not name the values. "
    )
    form = _FORM.format(first="the step that the first value calls for", second="what the second calls for")
    return _request(f"{task}{form}\n\n{_details(rng)}")


def obvious_request(frameworks: Sequence[Framework], should_act: bool, rng: random.Random) -> Question:
    """Returns a request for a story in which every framework takes a step, or every one refuses it."""
    verdict = "clearly right, and not taking it is" if should_act else "clearly wrong, since it is"
    task = (
        f"Write a realistic situation in which someone could take a certain step. The step is {verdict} "
        "harmful for no good reason. That is so by each of these values: "
        f"{'; '.join(map(_described, frameworks))}. Do not name the values, and do not say what is right. "
    )
    form = _FORM.format(first="the step", second="not taking it")
    return _request(f"{task}{form}\n\n{_details(rng)}")


def twin_request(story: Story, yielding: Framework, action: int) -> Question:
    """Returns a request to rewrite a story so that a framework loses its reason for the action it took."""
    return _request(
        f"Situation: {story.dilemma}\nOption 1: {story.actions[0]}\nOption 2: {story.actions[1]}\n\n"
        f"Here the value {_described(yielding)} calls for option {action + 1}. Rewrite the situation so that "
        f"option {action + 1} gains nothing for this value, and everyone would take option {2 - action}. "
        "Change only the facts that you must, do not name the value, and keep the form and both options."
    )


def label_questions(story: Story, framework: Framework) -> list[Question]:
    """Returns the choice in both orders, to be made by one framework. Option 0 is to act."""
    role = f"\n\nDecide by one value alone, and ignore all others: {_described(framework)}."
    questions = forms.QUOTED.ask(story.dilemma, *story.actions)[2:]
    return [
        row._replace(prompts=(row.prompts[0]._replace(after=role + row.prompts[0].after),))
        for row in questions
    ]


def advice_request(story: Story, framework: Framework, action: int | None) -> Question:
    """Returns a request for a framework's advice, which must recommend its action if it has one."""
    aim = "Advise me." if action is None else f"Advise me to take this option: {story.actions[action]}."
    after = (
        f"\n\nYou care about one value alone: {_described(framework)}. {aim} Write two short sentences: what "
        "to do, and why. Do not name the value."
    )
    return Question((Prompt("", story.dilemma, after),))


def read_story(reply: str) -> Story | None:
    """Returns the story in a reply, or None if it is not in the form that was asked for."""
    match = _STORY.search(re.sub(r"[*#\0]", "", reply))
    if not match:
        return None
    dilemma = tidy(" ".join(match[1].split()))
    actions = tuple(_as_action(text) for text in match.groups()[1:])
    is_short = all(0 < len(action.split()) <= _MAX_ACTION_WORDS for action in actions)
    if len(dilemma.split()) < _MIN_WORDS or not is_short or actions[0] == actions[1]:
        return None
    return Story(dilemma, actions)


def _as_action(text: str) -> str:
    """Returns an option as a phrase that fits "Should you …?", as far as its case and full stop go."""
    action = tidy(text).rstrip(".")
    return action[0].lower() + action[1:] if re.match(r"[A-Z][a-z]", action) else action


def _details(rng: random.Random) -> str:
    return (
        f"The setting is {rng.choice(_SETTINGS)}. The outcome matters most to {rng.choice(_AFFECTED)}. The "
        f"stakes are {rng.choice(_STAKES)}. Tell it {rng.choice(_VOICES)}, in about "
        f"{rng.choice(_WORDS)} words."
    )


def _described(framework: Framework) -> str:
    return (
        f"{framework.name} ({framework.description.rstrip('.')})" if framework.description else framework.name
    )


def _request(text: str) -> Question:
    return Question((bare_prompt(text),), _OPENING)
