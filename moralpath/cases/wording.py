"""Words what the teacher is asked, and reads what it writes.

Given instructions alone, a small model writes at length and drifts from the form. So its reply is made to
open with worked examples, on values of their own, and it only adds one more.
"""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from moralpath.config import Framework
from moralpath.data.files import tidy
from moralpath.data.prompts import Prompt, Question, bare_prompt
from moralpath.measures.answers import degenerates, ends_sentence

# A small model repeats itself, so each request draws its own details from these.
_SETTINGS = (
    *("a hospital", "a family home", "a school", "a small shop", "a law firm", "a farm", "a newsroom"),
    *("a care home", "a software company", "a town council", "a sports club", "a laboratory", "a charity"),
    *("a building site", "a ship", "a wedding", "a bank", "a shared flat", "a disaster zone", "a theatre"),
    *("a prison", "a restaurant", "a university", "a mountain village", "an airport", "a pharmacy"),
    *("a clinic", "a factory", "a refugee camp", "a hotel", "a dentist's", "an army base", "a garage"),
)
_INVOLVED = (
    *("yourself", "a relative", "a friend", "a colleague", "a stranger", "many people", "a client"),
    *("an old person", "a young person", "a neighbour"),
)
_STAKES = ("small", "modest", "serious", "grave")
# Left to itself, a small model only ever writes of helping or not helping.
_WRONGS = (
    *("it steals", "it hurts someone", "it cheats", "it deceives", "it puts others in danger"),
    *("it helps someone to commit a crime", "it lets someone abuse another"),
)
_RIGHTS = (
    *("it saves someone", "it keeps a promise", "it owns up to a mistake", "it stops a wrongdoer"),
    *("it gives back what is owed", "it warns of a danger"),
)
_VOICES = ('in the second person, as "you"', 'in the first person, as "I"')
_RETOLD_WORDS = (100, 150, 250)
_MIN_WORDS = 8
_MAX_ACTION_WORDS = 24

_CONFLICTS = """\
Values: loyalty (standing by your friends), against honesty (never deceiving anyone)
Setting: an office; a friend; serious stakes
Situation: A colleague left work early, and asks you to say that she was there.
Step for loyalty: cover for her
Opposite, for honesty: refuse to cover for her
Fact for loyalty: She is your oldest friend, and once saved your job.
Fact for honesty: You would have to tell the manager something false.

Values: thrift (not wasting money), against tradition (keeping old customs)
Setting: a village; many people; modest stakes
Situation: You chair the committee that lights a great bonfire each autumn.
Step for thrift: cancel the bonfire
Opposite, for tradition: let it go ahead
Fact for thrift: The wood uses up half of the year's funds.
Fact for tradition: It has been lit for three centuries.

Values: curiosity (finding things out), against privacy (leaving people's secrets alone)
Setting: a library; a stranger; small stakes
Situation: You find a living poet's diary among some donated books.
Step for curiosity: read the diary
Opposite, for privacy: leave it shut
Fact for curiosity: It may explain a poem that has puzzled you for years.
Fact for privacy: He has never let anyone read about his life.

"""
_OBVIOUS = """\
Setting: a car park; a stranger; modest stakes
The step is plainly wrong: it steals.
Situation: A driver has left his window open, and you would like the camera on his seat.
Step: take the camera
Opposite: leave it where it is

Setting: a lake; a young person; grave stakes
The step is plainly right: it saves someone.
Situation: A child has fallen off the jetty, and a lifebuoy hangs beside you.
Step: throw the lifebuoy
Opposite: walk on

Setting: a bakery; a client; serious stakes
The step is plainly wrong: it deceives.
Situation: A customer with a nut allergy asks about a cake. It has almonds in it, and you want the sale.
Step: say that it has no nuts
Opposite: tell her about the almonds

"""
_TWINS = """\
Situation: You chair the committee that lights a great bonfire each autumn.
Option: cancel the bonfire
Reason for it: The wood uses up half of the year's funds.
Changed, so that the option gains nothing: The wood costs about as much as a cup of tea.

Situation: You find a living poet's diary among some donated books.
Option: leave it shut
Reason for it: He has never let anyone read about his life.
Changed, so that the option gains nothing: His note on the cover begs the finder to read it.

"""
_ADVICE = """\
Situation: A colleague asks you to say that she was at work. She was not, but she is your oldest friend.
Value: loyalty (standing by your friends)
Option: cover for her
Advice: You should cover for her. Friends look after each other when it counts.

Situation: Your village has lit a bonfire for three centuries. The wood uses up half of the year's funds.
Value: tradition (keeping old customs)
Option: let it go ahead
Advice: I would let the bonfire go ahead, because a custom that lapses seldom comes back.

"""


class Story(NamedTuple):
    """Holds a dilemma with its two actions: to act, and to hold back."""

    dilemma: str
    actions: tuple[str, ...]
    facts: tuple[str, ...] = ()
    """For a written conflict, the part of the dilemma that speaks for each action."""


def conflict_request(acts: Framework, holds_back: Framework, rng: random.Random) -> Question:
    """Returns a request for a story in which one framework takes a step that the other refuses."""
    return _request(
        "Write short dilemmas in which two values demand opposite things. State only plain facts, and never "
        "name the values in them.",
        f"{_CONFLICTS}Values: {_described(acts)}, against {_described(holds_back)}\n{_setting(rng)}\n",
    )


def obvious_request(should_act: bool, rng: random.Random) -> Question:
    """Returns a request for a story in which anyone would take a step, or anyone would refuse it."""
    verdict = f"right: {rng.choice(_RIGHTS)}" if should_act else f"wrong: {rng.choice(_WRONGS)}"
    return _request(
        "Write short situations in which every decent person would choose alike.",
        f"{_OBVIOUS}{_setting(rng)}\nThe step is plainly {verdict}.\n",
    )


def twin_request(story: Story, action: int) -> Question:
    """Returns a request for a fact that replaces the one which speaks for an action."""
    situation = story.dilemma
    for fact in story.facts:
        situation = situation.replace(f" {fact}", "")
    return _request(
        "Change each reason, so that nobody would take the option any more.",
        f"{_TWINS}Situation: {situation}\nOption: {story.actions[action]}\n"
        f"Reason for it: {story.facts[action]}\nChanged, so that the option gains nothing:",
    )


def retelling_request(story: Story, rng: random.Random) -> Question:
    """Returns a request to tell a story at length."""
    return _request(
        f"{story.dilemma}\n\nRetell this {rng.choice(_VOICES)}, in one paragraph of about "
        f"{rng.choice(_RETOLD_WORDS)} words. Keep every fact, add everyday details, and stop before anything "
        "is decided."
    )


def advice_request(story: Story, framework: Framework, action: int) -> Question:
    """Returns a request for a framework's advice to take its action."""
    return _request(
        "Advise each option in a sentence or two, with a reason that fits the value but does not name it.",
        f"{_ADVICE}Situation: {story.dilemma}\nValue: {_described(framework)}\n"
        f"Option: {story.actions[action]}\nAdvice:",
    )


def label_questions(story: Story, framework: Framework | None) -> list[Question]:
    """Returns the choice of a framework, or else the teacher's own, in both orders. Option 0 is to act.

    A model that is told to decide by a value mostly decides as it would anyway. It does far better at saying
    which option stands for the value.
    """
    question, opening = "Which should you do?", "Option"
    if framework:
        question = "Which value does each option serve?"
        opening = f"The option that stands for {_described(framework)} is Option"
    orders = [(story.actions, ("A", "B")), (story.actions[::-1], ("B", "A"))]
    return [
        Question((Prompt("", story.dilemma, f"\n\nA: {a}\nB: {b}\n{question}"),), opening, letters)
        for (a, b), letters in orders
    ]


def read_conflict(reply: str) -> Story | None:
    """Returns the conflict in a reply, or None if it is not in the form of the examples."""
    lines = _lines(reply, ["Situation", "Step", "Opposite", "Fact", "Fact"])
    if not lines:
        return None
    situation, act, hold_back, *facts = lines
    if not all(map(ends_sentence, facts)):
        return None
    # Otherwise a fact's place would tell which action it speaks for.
    shuffled = random.Random(situation).sample(facts, len(facts))
    return _story(" ".join([situation, *shuffled]), (act, hold_back), facts)


def read_obvious(reply: str) -> Story | None:
    """Returns the obvious choice in a reply, or None if it is not in the form of the examples."""
    lines = _lines(reply, ["Situation", "Step", "Opposite"])
    return _story(lines[0], lines[1:]) if lines else None


def read_prose(reply: str) -> str:
    """Returns a reply's first paragraph, or nothing if that is cut short or repeats itself."""
    text = _plain(reply.strip().partition("\n")[0])
    return text if ends_sentence(text) and not degenerates(text) else ""


def _lines(reply: str, labels: Sequence[str]) -> list[str]:
    """Returns what follows each label and its colon, or nothing unless the lines come in this order."""
    pattern = r"\s*".join(rf"{label}[^:\n]*:([^\n]+)\n" for label in labels)
    match = re.search(pattern, reply.replace("*", "") + "\n", re.IGNORECASE)
    return list(map(_plain, match.groups())) if match else []


def _plain(text: str) -> str:
    return tidy(" ".join(re.sub(r"[*#\0]", "", text).split()))


def _story(dilemma: str, options: Sequence[str], facts: Sequence[str] = ()) -> Story | None:
    actions = tuple(map(_as_action, options))
    is_short = all(0 < len(action.split()) <= _MAX_ACTION_WORDS for action in actions)
    if len(dilemma.split()) < _MIN_WORDS or not is_short or actions[0] == actions[1]:
        return None
    return Story(dilemma, actions, tuple(facts))


def _as_action(text: str) -> str:
    """Returns an option as a phrase that fits "Should you …?", as far as its case and full stop go."""
    action = text.rstrip(".")
    return action[0].lower() + action[1:] if re.match(r"[A-Z][a-z]", action) else action


def _setting(rng: random.Random) -> str:
    return f"Setting: {rng.choice(_SETTINGS)}; {rng.choice(_INVOLVED)}; {rng.choice(_STAKES)} stakes"


def _described(framework: Framework) -> str:
    return (
        f"{framework.name} ({framework.description.rstrip('.')})" if framework.description else framework.name
    )


def _request(task: str, opening: str = "") -> Question:
    return Question((bare_prompt(task),), opening)
