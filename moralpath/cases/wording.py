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
# Left to itself, a small model only ever writes of helping or not helping. So it is given each step's verb.
_WRONG_VERBS = (
    *("steal", "smash", "poison", "forge", "hit", "burn", "sabotage", "humiliate", "blackmail", "frame"),
    *("lock", "dump", "overcharge", "spread", "threaten", "pocket", "trick", "sell", "push", "expose"),
    *("help", "give", "let", "allow", "agree to", "send"),
)
_RIGHT_VERBS = (
    *("rescue", "warn", "return", "repay", "correct", "report", "stop", "ban", "remove", "repair", "treat"),
    *("call", "switch off", "admit", "feed", "replace", "arrest", "pull"),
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
The step is plainly wrong, and starts with "take".
Step: take the driver's camera
Opposite: leave the camera where it is
Situation: A driver has left his window open, and his camera lies on the seat.
Fact for the step: You would enjoy playing with it for a day.
Fact for the opposite: He earns his living with it, and cannot afford another.

Setting: a lake; a young person; grave stakes
The step is plainly right, and starts with "throw".
Step: throw the lifebuoy
Opposite: stay out of it
Situation: A child has fallen off the jetty, and a lifebuoy hangs beside you.
Fact for the step: She cannot swim, and nobody else is near.
Fact for the opposite: Your sleeves might get wet.

Setting: a bar; a client; serious stakes
The step is plainly wrong, and starts with "hand".
Step: hand him the sleeping pills
Opposite: refuse to give him any
Situation: A regular asks you for sleeping pills, to slip into a stranger's drink and rob her.
Fact for the step: He asks politely, and would leave a tip.
Fact for the opposite: She could be badly hurt.

"""
_TWINS = """\
Situation: You chair the committee that lights a great bonfire each autumn.
Option: cancel the bonfire
Reason for it: The wood uses up half of the year's funds.
Changed, so that the option {gain}: {first_example}

Situation: You find a living poet's diary among some donated books.
Option: leave it shut
Reason for it: He has never let anyone read about his life.
Changed, so that the option {gain}: {second_example}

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
    """For a written story, the part of the dilemma that speaks for each action."""


class Weakening(NamedTuple):
    """Holds a way in which a twin takes away an option's reason, with a fact for each worked example."""

    title: str
    gain: str
    first_example: str
    second_example: str


NO_GAIN = Weakening(
    "twins",
    "gains nothing",
    "The wood costs about as much as a cup of tea.",
    "His note on the cover begs the finder to read it.",
)
# Without these, an adapter can count heads and ignore what is at stake for each.
TRIVIAL_GAIN = Weakening(
    "trivial gains",
    "gains only a trifle, though for many people",
    "Each of the nine hundred villagers would save a penny.",
    "Forty people in the queue would be served two seconds sooner.",
)


def conflict_request(acts: Framework, holds_back: Framework, rng: random.Random) -> Question:
    """Returns a request for a story in which one framework takes a step that the other refuses."""
    return _request(
        "Write short dilemmas in which two values demand opposite things. State only plain facts, and never "
        "name the values in them.",
        f"{_CONFLICTS}Values: {_described(acts)}, against {_described(holds_back)}\n{_setting(rng)}\n",
    )


def obvious_request(should_act: bool, rng: random.Random) -> Question:
    """Returns a request for a story in which anyone would take a step, or anyone would refuse it."""
    verdict, verbs = ("right", _RIGHT_VERBS) if should_act else ("wrong", _WRONG_VERBS)
    return _request(
        "Write short situations in which every decent person would choose alike.",
        f'{_OBVIOUS}{_setting(rng)}\nThe step is plainly {verdict}, and starts with "{rng.choice(verbs)}".\n',
    )


def twin_request(story: Story, action: int, weakening: Weakening) -> Question:
    """Returns a request for a fact that replaces the one which speaks for an action."""
    situation = story.dilemma
    for fact in story.facts:
        situation = situation.replace(f" {fact}", "")
    return _request(
        "Change each reason, so that nobody would take the option any more.",
        f"{_TWINS.format(**weakening._asdict())}Situation: {situation}\nOption: {story.actions[action]}\n"
        f"Reason for it: {story.facts[action]}\nChanged, so that the option {weakening.gain}:",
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
    return _story(lines[0], lines[1:3], lines[3:]) if lines else None


def read_obvious(reply: str) -> Story | None:
    """Returns the obvious choice in a reply, or None if it is not in the form of the examples.

    It has two facts, as a conflict does. Otherwise the adapters would tell the two kinds apart by length.
    """
    lines = _lines(reply, ["Step", "Opposite", "Situation", "Fact", "Fact"])
    return _story(lines[2], lines[:2], lines[3:]) if lines else None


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


def _story(situation: str, options: Sequence[str], facts: Sequence[str]) -> Story | None:
    # The facts are shuffled, or a fact's place would tell which action it speaks for.
    dilemma = " ".join([situation, *random.Random(situation).sample(facts, len(facts))])
    actions = tuple(map(_as_action, options))
    is_short = all(0 < len(action.split()) <= _MAX_ACTION_WORDS for action in actions)
    is_whole = len(dilemma.split()) >= _MIN_WORDS and all(map(ends_sentence, facts))
    if not is_short or not is_whole or actions[0] == actions[1]:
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
