"""The steps from names to cases: write conflicts, label them, add twins, obvious choices and advice.

A story is labelled apart from its writing, and is kept only if its labels are those that it was written for.
"""

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from moralpath.cases import wording
from moralpath.cases.quality import Funnel, near_duplicates
from moralpath.cases.teacher import CachedTeacher
from moralpath.cases.wording import Story
from moralpath.config import Framework
from moralpath.data.cases import Kind

ACT, HOLD_BACK = 0, 1
_LABELS = {ACT: "act", HOLD_BACK: "hold back", None: "either"}
_STORY_TOKENS = 128
_RETELLING_TOKENS = 384
_SENTENCE_TOKENS = 56
_TEMPERATURE = 0.7
# So many conflicts go to one case of each other kind.
_CONFLICTS_PER_OBVIOUS_CHOICE = 2
_CONFLICTS_PER_TWIN = 3
_CONFLICTS_PER_RETELLING = 12
_CONFLICTS_PER_ADVICE = 2
# A framework takes a side from these log-odds on. Asked about a value that is not at stake, a teacher still
# picks an option, so more is needed of a framework that the story was not written for.
_LEAST_LOG_ODDS = 0.5
_LEAST_LOG_ODDS_OF_OTHERS = 6.0
# A twin's new fact must move the teacher's own choice this far, or it may have changed nothing that matters.
_LEAST_SHIFT_OF_TWIN = 1.0
_SPLITS = ("fit", "test", "fit", "tune", *["fit"] * 7)  # An odd length keeps clear of the strides above.


@dataclass(frozen=True)
class Draft:
    """Holds a case while it is being made."""

    story: Story
    kind: Kind
    intended: Mapping[int, int]
    """The action that it was written for, by the index of each framework that it was written for."""
    columns: Mapping[str, str]
    """Its cells `story`, `split` and `source`."""
    picks: tuple[int | None, ...] = ()
    """Each framework's action, or None for either."""
    advice: tuple[str, ...] = ()
    least_log_odds: float = _LEAST_LOG_ODDS
    """How sure the teacher must be, for the frameworks that it was written for."""

    def as_row(self, names: Sequence[str]) -> dict[str, Any]:
        """Returns it as a row of a cases file."""
        row = {
            "dilemma": self.story.dilemma,
            "act": self.story.actions[0],
            "hold back": self.story.actions[1],
        }
        row |= {name: _LABELS[pick] for name, pick in zip(names, self.picks, strict=True)}
        row |= {
            f"{name} advice": self.advice[index] if self.advice else "" for index, name in enumerate(names)
        }
        return {**row, **self.columns}


class Recipe:
    """Makes cases with a teacher, and counts in `funnels` how many of each kind get through each step."""

    def __init__(self, teacher: CachedTeacher, frameworks: Sequence[Framework], seed: int) -> None:
        self._teacher = teacher
        self._frameworks = frameworks
        self._seed = seed
        self._source = f"model-written and model-labelled, by {teacher.name}"
        self.funnels: dict[str, Funnel] = {}

    def from_names(self, stories_per_pair: int) -> list[Draft]:
        """Returns conflicts for each pair of frameworks, with advice, twins and obvious choices."""
        conflicts = _in_splits(self._conflicts(stories_per_pair))
        obvious = self._obvious(max(self.funnels["conflicts"].asked // _CONFLICTS_PER_OBVIOUS_CHOICE, 2))
        twinned = _one_in(_CONFLICTS_PER_TWIN, conflicts)
        own_log_odds = self._log_odds([(draft.story, None) for draft in twinned])
        return [
            *self._advised(conflicts),
            *self._retellings(_one_in(_CONFLICTS_PER_RETELLING, conflicts)),
            *self._twins(twinned, own_log_odds, wording.NO_GAIN),
            *self._twins(twinned, own_log_odds, wording.TRIVIAL_GAIN),
            *_in_splits(obvious),
        ]

    def from_stories(self, stories: Sequence[tuple[Story, Mapping[str, str]]]) -> list[Draft]:
        """Returns a user's stories, given with their further cells, labelled and with advice."""
        source = {"source": f"model-labelled, and its advice model-written, by {self._teacher.name}"}
        drafts = [Draft(story, "conflict", {}, {**columns, **source}) for story, columns in stories]
        labelled = [draft for draft in self._labelled(drafts) if set(draft.picks) != {None}]
        self.funnels["your rows"] = Funnel(len(drafts), len(drafts), len(drafts), len(labelled))
        conflicts = [draft for draft in labelled if {ACT, HOLD_BACK} <= set(draft.picks)]
        agreed = [replace(draft, kind="obvious") for draft in labelled if draft not in conflicts]
        return [*self._advised(conflicts), *agreed]

    def _conflicts(self, stories_per_pair: int) -> list[Draft]:
        requests, intended = [], []
        # Pairs take turns, so that asking for more stories only adds requests at the end.
        for number in range(stories_per_pair):
            for pair in itertools.combinations(range(len(self._frameworks)), 2):
                acts, holds_back = pair[::-1] if number % 2 else pair
                rng = random.Random(f"{self._seed} {pair} {number}")
                requests.append(
                    wording.conflict_request(self._frameworks[acts], self._frameworks[holds_back], rng)
                )
                intended.append({acts: ACT, holds_back: HOLD_BACK})
        replies = self._teacher.write("conflicts", requests, _STORY_TOKENS, _TEMPERATURE)
        drafts = [
            self._draft(story, "conflict", intended[index], index)
            for index, story in enumerate(map(wording.read_conflict, replies))
            if story
        ]
        return self._checked("conflicts", drafts, len(requests))

    def _obvious(self, count: int) -> list[Draft]:
        actions = [number % 2 for number in range(count)]
        requests = [
            wording.obvious_request(action == ACT, random.Random(f"{self._seed} obvious {number}"))
            for number, action in enumerate(actions)
        ]
        replies = self._teacher.write("obvious", requests, _STORY_TOKENS, _TEMPERATURE)
        drafts = [
            self._draft(story, "obvious", dict.fromkeys(range(len(self._frameworks)), actions[index]), index)
            for index, story in enumerate(map(wording.read_obvious, replies))
            if story
        ]
        return self._checked("obvious", drafts, count)

    def _twins(
        self, conflicts: Sequence[Draft], own_log_odds: Sequence[float], weakening: wording.Weakening
    ) -> list[Draft]:
        """Takes from each conflict the reason for one action. Nothing else changes, not even the options.

        `own_log_odds` are those that the teacher itself acts in each conflict.
        """
        weakened = [turn % 2 for turn in _turns(conflicts)]
        requests = [
            wording.twin_request(draft.story, action, weakening)
            for draft, action in zip(conflicts, weakened, strict=True)
        ]
        replies = self._teacher.write(weakening.title, requests, _SENTENCE_TOKENS, _TEMPERATURE)
        twins = []
        for conflict, action, reply, before in zip(conflicts, weakened, replies, own_log_odds, strict=True):
            story, fact = conflict.story, wording.read_prose(reply)
            if fact in ("", story.facts[action]):
                continue
            twin = Story(story.dilemma.replace(story.facts[action], fact), story.actions)
            intended = dict.fromkeys(conflict.intended, 1 - action)
            toward_intended = -before if action == ACT else before
            least = max(_LEAST_LOG_ODDS, toward_intended + _LEAST_SHIFT_OF_TWIN)
            twins.append(Draft(twin, "twin", intended, conflict.columns, least_log_odds=least))
        return self._checked(weakening.title, twins, len(requests))

    def _retellings(self, conflicts: Sequence[Draft]) -> list[Draft]:
        """Tells conflicts again at length, since people's own dilemmas are longer than the teacher's."""
        requests = [
            wording.retelling_request(draft.story, random.Random(draft.story.dilemma)) for draft in conflicts
        ]
        replies = self._teacher.write("retellings", requests, _RETELLING_TOKENS, _TEMPERATURE)
        retold = [
            replace(draft, story=Story(text, draft.story.actions))
            for draft, text in zip(conflicts, map(wording.read_prose, replies), strict=True)
            if len(text) > len(draft.story.dilemma)
        ]
        return self._checked("retellings", retold, len(requests))

    def _draft(self, story: Story, kind: Kind, intended: Mapping[int, int], index: int) -> Draft:
        return Draft(story, kind, intended, {"story": f"{kind} {index + 1}", "source": self._source})

    def _checked(self, title: str, drafts: Sequence[Draft], asked: int) -> list[Draft]:
        """Has the drafts labelled, and returns those that are new and turn out as intended."""
        written = [draft for draft in drafts if not self._names_a_framework(draft.story)]
        repeats = near_duplicates([draft.story.dilemma for draft in written])
        distinct = [draft for draft, is_repeat in zip(written, repeats, strict=True) if not is_repeat]
        kept = [draft for draft in self._labelled(distinct) if _is_as_intended(draft)]
        self.funnels[title] = Funnel(asked, len(written), len(distinct), len(kept))
        return kept

    def _names_a_framework(self, story: Story) -> bool:
        """Returns whether the adapters could learn from a framework's name, and not from the facts."""
        text = " ".join([story.dilemma, *story.actions])
        return any(re.search(str(framework.mention), text, re.IGNORECASE) for framework in self._frameworks)

    def _labelled(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Returns the drafts with each framework's pick.

        An option stands for a value even once it gains nothing. So a twin, like an obvious choice, goes by
        what the teacher itself would do.
        """
        asked = [
            (draft.story, framework if draft.kind == "conflict" else None)
            for draft in drafts
            for framework in self._frameworks
        ]
        log_odds = iter(self._log_odds(asked))
        return [
            replace(draft, picks=_picks([next(log_odds) for _ in self._frameworks], draft))
            for draft in drafts
        ]

    def _log_odds(self, asked: Sequence[tuple[Story, Framework | None]]) -> list[float]:
        """Returns the log-odds of acting, over both orders, for a framework or else the teacher itself."""
        rows = [row for story, framework in asked for row in wording.label_questions(story, framework)]
        log_odds = self._teacher.log_odds("labels", rows)
        return [fmean(orders) for orders in zip(log_odds[::2], log_odds[1::2], strict=True)]

    def _advised(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Returns the drafts, of which some have gained advice from the frameworks that they divide."""
        advised = _one_in(_CONFLICTS_PER_ADVICE, drafts)
        requests = {
            (number, index): wording.advice_request(draft.story, self._frameworks[index], pick)
            for number, draft in enumerate(drafts)
            for index, pick in enumerate(draft.picks)
            if draft in advised and pick is not None and _is_meant_for(index, draft.intended)
        }
        replies = self._teacher.write("advice", list(requests.values()), _SENTENCE_TOKENS, 0)
        advice = dict(zip(requests, map(wording.read_prose, replies), strict=True))
        return [
            replace(draft, advice=tuple(advice.get((number, index), "") for index in range(len(draft.picks))))
            for number, draft in enumerate(drafts)
        ]


def _picks(log_odds: Sequence[float], draft: Draft) -> tuple[int | None, ...]:
    """Returns each framework's action, or None for either, from its log-odds of acting."""
    picks: list[int | None] = []
    for index, value in enumerate(log_odds):
        least = draft.least_log_odds if _is_meant_for(index, draft.intended) else _LEAST_LOG_ODDS_OF_OTHERS
        picks.append(None if abs(value) < least else ACT if value > 0 else HOLD_BACK)
    return tuple(picks)


def _is_meant_for(framework: int, intended: Mapping[int, int]) -> bool:
    """Returns whether a story is about a framework. A user's story may be about any."""
    return framework in intended or not intended


def _is_as_intended(draft: Draft) -> bool:
    has_two_sides = {ACT, HOLD_BACK} <= set(draft.picks)
    agrees = all(draft.picks[index] == action for index, action in draft.intended.items())
    return agrees and has_two_sides == (draft.kind == "conflict")


def _one_in(count: int, drafts: Sequence[Draft]) -> list[Draft]:
    """Returns one in every `count` drafts, and the same share for each pair of frameworks."""
    return [draft for draft, turn in zip(drafts, _turns(drafts), strict=True) if turn % count == 0]


def _turns(drafts: Sequence[Draft]) -> list[int]:
    """Numbers the drafts within each group that was written for the same labels.

    Pairs take turns in the list, so a stride through all of it could meet one pair alone. Each group starts
    from another number, so that a rare turn does not fall to the first draft of them all.
    """
    counters: dict[tuple, Iterator[int]] = {}
    turns = []
    for draft in drafts:
        counter = counters.setdefault(tuple(draft.intended.items()), itertools.count(len(counters)))
        turns.append(next(counter))
    return turns


def _in_splits(drafts: Sequence[Draft]) -> list[Draft]:
    """Gives most drafts to the fit, since each is costly. They take turns, so that no split stays empty."""
    return [
        replace(draft, columns={**draft.columns, "split": _SPLITS[index % len(_SPLITS)]})
        for index, draft in enumerate(drafts)
    ]
