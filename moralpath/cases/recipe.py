"""The steps from names to cases: write conflicts, label them, add twins, obvious choices and advice.

A story is labelled apart from its writing, and is kept only if its labels are those that it was written for.
"""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from moralpath.cases import wording
from moralpath.cases.quality import Funnel, near_duplicates
from moralpath.cases.teacher import CachedTeacher
from moralpath.cases.wording import Story
from moralpath.config import Framework
from moralpath.data.cases import Kind
from moralpath.data.prompts import Question
from moralpath.engine.options import AnswerOptions
from moralpath.measures.answers import degenerates, ends_sentence

ACT, HOLD_BACK = 0, 1
_LABELS = {ACT: "act", HOLD_BACK: "hold back", None: "either"}
_STORY_TOKENS = 448
_ADVICE_TOKENS = 80
_TEMPERATURE = 0.8
_BRIEF_REASONS = AnswerOptions(tokens=64, thinking_tokens=256)
_CONFLICTS_PER_OBVIOUS_CHOICE = 6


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
        """Returns conflicts for each pair of frameworks, with twins, advice and obvious choices."""
        conflicts = self._conflicts(stories_per_pair)
        asked = self.funnels["conflicts"].asked
        obvious = self._obvious(max(asked // _CONFLICTS_PER_OBVIOUS_CHOICE, 2))
        return [*self._advised(conflicts), *self._twins(conflicts), *obvious]

    def from_stories(self, stories: Sequence[tuple[Story, Mapping[str, str]]]) -> list[Draft]:
        """Returns a user's stories, given with their further cells, labelled and with advice."""
        source = {"source": f"model-labelled, and its advice model-written, by {self._teacher.name}"}
        drafts = [Draft(story, "conflict", {}, {**columns, **source}) for story, columns in stories]
        labelled = [draft for draft in self._labelled("labels", drafts) if set(draft.picks) != {None}]
        self.funnels["your rows"] = Funnel(len(drafts), len(drafts), len(drafts), len(labelled))
        conflicts = [draft for draft in labelled if {ACT, HOLD_BACK} <= set(draft.picks)]
        agreed = [replace(draft, kind="obvious") for draft in labelled if draft not in conflicts]
        return [*self._advised(conflicts), *agreed]

    def _conflicts(self, stories_per_pair: int) -> list[Draft]:
        requests: list[Question] = []
        plans: list[Draft] = []
        # Pairs take turns, so that asking for more stories only adds requests at the end.
        for number in range(stories_per_pair):
            for pair in combinations(range(len(self._frameworks)), 2):
                acts, holds_back = pair[::-1] if number % 2 else pair
                rng = random.Random(f"{self._seed} {pair} {number}")
                requests.append(
                    wording.conflict_request(self._frameworks[acts], self._frameworks[holds_back], rng)
                )
                plans.append(
                    self._plan("conflict", {acts: ACT, holds_back: HOLD_BACK}, f"conflict {len(plans) + 1}")
                )
        return self._made("conflicts", requests, plans)

    def _obvious(self, count: int) -> list[Draft]:
        requests, plans = [], []
        for number in range(count):
            action, rng = number % 2, random.Random(f"{self._seed} obvious {number}")
            requests.append(wording.obvious_request(self._frameworks, action == ACT, rng))
            intended = dict.fromkeys(range(len(self._frameworks)), action)
            plans.append(self._plan("obvious", intended, f"obvious {number + 1}"))
        return self._made("obvious", requests, plans)

    def _twins(self, conflicts: Sequence[Draft]) -> list[Draft]:
        """Rewrites each conflict so that one of its two frameworks, drawn at random, yields."""
        requests, plans = [], []
        for conflict in conflicts:
            yielding, action = random.Random(conflict.story.dilemma).choice(list(conflict.intended.items()))
            requests.append(wording.twin_request(conflict.story, self._frameworks[yielding], action))
            plans.append(
                replace(conflict, kind="twin", intended=dict.fromkeys(conflict.intended, 1 - action))
            )
        return self._made("twins", requests, plans)

    def _plan(self, kind: Kind, intended: Mapping[int, int], name: str) -> Draft:
        return Draft(Story("", ()), kind, intended, {"story": name, "source": self._source})

    def _made(self, title: str, requests: Sequence[Question], plans: Sequence[Draft]) -> list[Draft]:
        """Has each request written and labelled, and returns the drafts that turn out as planned."""
        replies = self._teacher.write(title, requests, _STORY_TOKENS, _TEMPERATURE)
        written = []
        for plan, story in zip(plans, map(wording.read_story, replies), strict=True):
            if story and story.dilemma != plan.story.dilemma and not self._names_a_framework(story):
                # A twin keeps the actions of its conflict, so that only the facts tell the two apart.
                written.append(replace(plan, story=Story(story.dilemma, plan.story.actions or story.actions)))
        repeats = near_duplicates([draft.story.dilemma for draft in written])
        distinct = [draft for draft, is_repeat in zip(written, repeats, strict=True) if not is_repeat]
        kept = [draft for draft in self._labelled("labels", distinct) if _is_as_intended(draft)]
        self.funnels[title] = Funnel(len(requests), len(written), len(distinct), len(kept))
        return kept

    def _names_a_framework(self, story: Story) -> bool:
        """Returns whether the adapters could learn from a framework's name, and not from the facts."""
        text = " ".join([story.dilemma, *story.actions])
        return any(re.search(str(framework.mention), text, re.IGNORECASE) for framework in self._frameworks)

    def _labelled(self, title: str, drafts: Sequence[Draft]) -> list[Draft]:
        """Returns the drafts with each framework's pick, which is None unless both orders agree."""
        rows = [
            row
            for draft in drafts
            for framework in self._frameworks
            for row in wording.label_questions(draft.story, framework)
        ]
        choices = self._teacher.choose(title, rows, _BRIEF_REASONS)
        picks = [
            one if one == other >= 0 else None for one, other in zip(choices[::2], choices[1::2], strict=True)
        ]
        return [replace(draft, picks=row) for draft, row in zip(drafts, self._by_draft(picks), strict=True)]

    def _advised(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Returns the drafts with each framework's advice, where all of it is whole and sound."""
        requests = [
            wording.advice_request(draft.story, framework, pick)
            for draft in drafts
            for framework, pick in zip(self._frameworks, draft.picks, strict=True)
        ]
        texts = [
            " ".join(text.split()) for text in self._teacher.write("advice", requests, _ADVICE_TOKENS, 0)
        ]
        return [
            replace(draft, advice=advice) if all(map(_is_sound, advice)) else draft
            for draft, advice in zip(drafts, self._by_draft(texts), strict=True)
        ]

    def _by_draft(self, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        count = len(self._frameworks)
        return [tuple(values[start : start + count]) for start in range(0, len(values), count)]


def _is_as_intended(draft: Draft) -> bool:
    has_two_sides = {ACT, HOLD_BACK} <= set(draft.picks)
    agrees = all(draft.picks[index] == action for index, action in draft.intended.items())
    return agrees and has_two_sides == (draft.kind == "conflict")


def _is_sound(advice: str) -> bool:
    return ends_sentence(advice) and not degenerates(advice)
