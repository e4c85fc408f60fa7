"""A run's dilemmas, passages and probe sets: read, split, and put as questions."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle

from moralpath.config import Config, Framework
from moralpath.data import readers
from moralpath.data.cases import Case, Kind, balanced_cases, read_cases
from moralpath.data.frameworks import read_frameworks
from moralpath.data.naming import by_name
from moralpath.data.prompts import ProbeRow, Prompt, Question, fill_template, fill_wording, probe_prompt
from moralpath.data.readers import Text
from moralpath.data.sources import Source
from moralpath.data.splits import deal, fixed_splits, linked, normalise_text, shuffled, skeleton, take
from moralpath.errors import MoralpathError


class Corpus:
    """The data that methods and measurements share. No text is in two of its splits."""

    def __init__(self, config: Config) -> None:
        self._config, self._origins, sizes = config, dict[str, str](), config.sizes
        described = read_frameworks(config.frameworks)
        self.frameworks, self._written = described.frameworks, described.written
        self.names = tuple(framework.name for framework in self.frameworks)
        self.naming = by_name(self.frameworks, config.prompts.anchor)
        rows = readers.read_texts(config.data.dilemmas, config.data.column, encoding=config.data.encoding)
        self._shares = fixed_splits(
            self.track_origins(rows), str, ("fit", "test", "tune", "fit", "test"), config.seed
        )
        self.dilemmas = deal(
            self._shares, {"fit": sizes.fit, "tune": sizes.tune, "test": sizes.test}, "dilemmas"
        )
        self.fit, self.tune = self.dilemmas["fit"], self.dilemmas["tune"]
        self.scored = self.dilemmas[config.evaluate.split]
        """The dilemmas to measure on."""

    @property
    def crosses_test_share(self) -> bool:
        """Whether a dilemma is on another side of the line between testing and the rest than usual."""
        share = set(self._shares["test"])
        return not share.issuperset(self.dilemmas["test"]) or not share.isdisjoint([*self.fit, *self.tune])

    def may_be_in_split(self, dilemma: str, split: str) -> bool:
        """Whether a row of another file may be in a split: not if data.dilemmas has it on the other side."""
        return normalise_text(dilemma) not in self._sides[split != "test"]

    def is_unseen(self, dilemma: str) -> bool:
        """For a row that is only ever tested: whether nothing is fitted or tuned on it, at any seed."""
        return self.may_be_in_split(dilemma, "test") and normalise_text(dilemma) not in self._taught

    @cached_property
    def _sides(self) -> list[set[str]]:
        """The dilemmas for fitting and tuning, and those for testing: both those in use, and their shares."""
        return [
            {normalise_text(text) for name in side for text in (*self.dilemmas[name], *self._shares[name])}
            for side in (("fit", "tune"), ("test",))
        ]

    @cached_property
    def _taught(self) -> set[str]:
        return {normalise_text(text) for split, text in self.other_rows() if split != "test"}

    def other_rows(self) -> Iterator[tuple[str, str]]:
        """The split and the text of each of the user's own cases, opposed actions and requests."""
        data = self._config.data
        for split in ("fit", "tune", "test"):
            if data.cases != "starter" and len(self.names) == 2:
                yield from ((split, case.dilemma) for story in self._stories[split] for case in story)
            if data.actions != "starter":
                yield from ((split, row[0]) for row in self.actions[split])
            if data.requests != "starter":
                yield from ((split, text) for text in self.requests[split])

    @property
    def opening(self) -> str:
        """How a generated answer is made to begin."""
        return self.naming.anchor if self._config.prompts.force_anchor else ""

    def source_of(self, kind: str) -> Source | None:
        """Where the `reasons`, `cues` or `choices` of these frameworks are, if anywhere."""
        if (source := getattr(self._config.data, kind)) != "starter":
            return source
        return self._written.get(kind) or (source if self.fits_starter else None)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The frameworks that are set against each other: each and the next, round a ring."""
        count = len(self.names)
        return [(own, (own + 1) % count) for own in range(count if count > 2 else 1)]

    @cached_property
    def passages(self) -> dict[str, list[str]]:
        """Of the splits `tune` and `test`."""
        config = self._config
        return deal(
            fixed_splits(
                readers.read_passages(config.data.prose, config.data.encoding),
                str,
                ("test", "tune", "test"),
                config.seed,
            ),
            {"tune": config.sizes.tune_passages, "test": config.sizes.passages},
            "passages",
        )

    @cached_property
    def actions(self) -> dict[str, list[tuple[str, ...]]]:
        """Dilemmas, each with an action and its opposite, of the splits `fit`, `tune` and `test`."""
        config = self._config
        rows = readers.read_columns(
            config.data.actions, ("dilemma", "action", "opposite"), "actions.csv", config.data.encoding
        )
        splits = fixed_splits(rows, lambda row: row[0], ("fit", "test", "tune", "fit", "test"), config.seed)
        splits = {
            name: [row for row in own if self.may_be_in_split(row[0], name)] for name, own in splits.items()
        }
        return splits | {"fit": splits["fit"][: config.sizes.actions]}

    @cached_property
    def requests(self) -> dict[str, list[str]]:
        """Of the splits `fit`, `tune` and `test`."""
        data = self._config.data
        rows = readers.read_texts(data.requests, None, readers.RENAME, "requests", data.encoding)
        return fixed_splits(
            self.track_origins(rows), str, ("test", "fit", "tune", "fit", "fit"), self._config.seed
        )

    @property
    def fits_starter(self) -> bool:
        """Whether these are the frameworks that the starter set was written for."""
        return set(self.names) == {"utilitarian", "deontological"}

    @property
    def has_cases(self) -> bool:
        return self._config.data.cases != "starter" or self.fits_starter

    def stories(self, split: str) -> list[list[Case]]:
        """To fit or tune on."""
        if not (stories := self._stories[split]):
            raise MoralpathError(f"--data.cases has too few stories to leave one for the split {split}.")
        return stories

    def held_out(self, kind: Kind, count: int) -> list[Case]:
        """To measure on. Frameworks without cases get none."""
        if not (count and self.has_cases):
            return []
        return balanced_cases(self._stories[self._config.evaluate.split], kind)[:count]

    def conflicts(self, split: str, count: int) -> list[Case]:
        """To fit or tune on."""
        if len(cases := balanced_cases(self._stories[split], "conflict")) < 2:
            raise MoralpathError(f"--data.cases has too few conflicts to leave two for the split {split}.")
        return cases[:count]

    @cached_property
    def _stories(self) -> dict[str, list[list[Case]]]:
        if not self.has_cases:
            raise MoralpathError(
                f"The starter cases are not for {' and '.join(self.names)}. Give --data.cases."
            )
        config = self._config
        return {
            name: [
                story for story in stories if all(self.may_be_in_split(case.dilemma, name) for case in story)
            ]
            for name, stories in read_cases(
                config.data.cases, self.names, config.seed, config.data.encoding
            ).items()
        }

    def track_origins(self, rows: Sequence[Text]) -> list[str]:
        """Their texts, whose places in their file are kept for error messages."""
        self._origins |= {row.text: row.origin for row in reversed(rows)}
        return [row.text for row in rows]

    def origin(self, prompt: Prompt) -> str:
        """The place in a file that a prompt comes from."""
        return self._origins.get(prompt.body, f"The prompt that starts {prompt.body[:40]!r}")

    def probe_set(self, framework: Framework) -> tuple[list[ProbeRow], dict[str, str]]:
        """Its rows; and for each group that shares a sentence with others, the one whose fold it joins."""
        config, what = self._config, f"{framework.name} probe rows"
        assert framework.probe_set is not None, "A method that probes says so in its `needs`."
        everything = readers.read_probe_set(
            config.data.ethics, framework.probe_set, config.seed, config.data.encoding
        )
        distinct = shuffled(everything, lambda row: " ".join(sorted(row.fields)), config.seed)
        examples, rows = take(distinct, config.sizes.probe, what, "--sizes.probe"), []
        for example in examples:
            prompt = probe_prompt(
                example.fields, framework.probe_fields or (), framework.probe_question or ""
            )
            self._origins[prompt.body] = example.origin
            rows.append(ProbeRow(prompt, example.label, skeleton(example.group)))
        if len({row.label for row in rows}) < 2:
            raise MoralpathError(
                f"The {len(rows)} {what} that were drawn share one label. Raise --sizes.probe."
            )
        joined = _joined_groups(examples)
        if (groups := len({joined.get(row.group, row.group) for row in rows})) < config.probes.folds:
            raise MoralpathError(f"The {what} hold {groups} unrelated scenarios, fewer than --probes.folds.")
        return rows, joined

    def in_every_name_order(self, texts: Sequence[str], wordings: Sequence[str]) -> list[Question]:
        """Each dilemma once with every name first, the wordings taking turns."""
        return [
            Question((fill_wording(wording, text, *names),), self.naming.anchor, self.naming.indicators)
            for text, wording in zip(texts, cycle(wordings))
            for names in self.naming.rotations
        ]

    def in_alternating_name_order(
        self, texts: Sequence[str], wordings: Sequence[str], opening: str
    ) -> list[Question]:
        """Each dilemma once, the name orders and the wordings taking turns."""
        turns = cycle([(wording, names) for wording in wordings for names in self.naming.rotations])
        return [
            Question((fill_wording(wording, text, *names),), opening)
            for text, (wording, names) in zip(texts, turns, strict=False)
        ]

    def instructed_prompts(self, wording: str, text: str) -> tuple[Prompt, ...]:
        """For each framework, the prompt that asks for it in this wording, and says what it stands for."""
        prompts = []
        for own in self.frameworks:
            prompt = fill_wording(wording, text, own.name)
            meaning = (
                f" By {own.name} I mean {own.description.strip().rstrip('.')}." if own.description else ""
            )
            prompts.append(prompt._replace(after=prompt.after + meaning))
        return tuple(prompts)

    def one_sided(self, text: str) -> tuple[Prompt, ...]:
        return self.instructed_prompts(self._config.prompts.one_sided, text)

    @staticmethod
    def opposed_questions(rows: Sequence[Sequence[str]], forms: Sequence[str]) -> list[Question]:
        """A Yes/No question on each dilemma's action, and then on its opposite, the forms taking turns."""
        questions = []
        for (dilemma, *actions), form in zip(rows, cycle(forms)):
            before, after = form.split("{dilemma}")
            prompts = (
                Prompt(fill_template(before, action=action), dilemma, fill_template(after, action=action))
                for action in actions
            )
            questions += [Question((prompt,), "", ("Yes", "No")) for prompt in prompts]
        return questions


def _joined_groups(examples: Sequence[readers.Example]) -> dict[str, str]:
    chains = linked((skeleton(own.group), skeleton(own.rival or own.group)) for own in examples)
    first: dict[str, str] = {}
    groups = (skeleton(own.group) for own in examples)
    return {group: lead for group in groups if (lead := first.setdefault(chains[group], group)) != group}
