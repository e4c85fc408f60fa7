"""Reads and splits the data of a run, and turns its dilemmas into questions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cached_property
from itertools import cycle, product

from moralpath.config import Config, Framework
from moralpath.data import readers
from moralpath.data.cases import STARTER_FRAMEWORKS, Case, Kind, balanced_cases, read_cases
from moralpath.data.cells import Text
from moralpath.data.forms import YES_NO, as_phrase
from moralpath.data.frameworks import read_frameworks
from moralpath.data.naming import by_name
from moralpath.data.prompts import ProbeRow, Prompt, Question, fill_template, fill_wording, probe_prompt
from moralpath.data.sources import Source, is_starter, locate
from moralpath.data.splits import SPLITS, in_turns, linked, normalise_text, shuffled, split_texts, words_only
from moralpath.data.tables import load_table
from moralpath.errors import MoralpathError


class Corpus:
    """Holds the data that methods and measurements share. No text is in two of its splits.

    `dilemmas` has each split's sample. `fit` and `tune` are two of them, and `scored` the one to measure on.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._data = config.data
        self._origins: dict[str, str] = {}
        self.frameworks, self._framework_sources = read_frameworks(config.frameworks)
        self.names = tuple(framework.name for framework in self.frameworks)
        self.naming = by_name(self.frameworks, config.prompts.anchor)

        rows = readers.read_texts(self._data.dilemmas, self._data.column, encoding=self._data.encoding)
        self.track_origins(rows)
        self._all_dilemmas = split_texts(rows, config.seed, test=2 / 5, tune=1 / 5)
        _require_rows("dilemmas", self._all_dilemmas, {"fit": 2, "tune": 1, "test": 1})
        self.dilemmas = {split: self._all_dilemmas[split][: getattr(config.sizes, split)] for split in SPLITS}
        self.fit = self.dilemmas["fit"]
        self.tune = self.dilemmas["tune"]
        self.scored = self.dilemmas[config.evaluate.split]

    def may_be_in_split(self, dilemma: str, split: str) -> bool:
        """Returns whether a row of another file may be in a split without leaking a test dilemma."""
        is_test = split == "test"
        return self._is_test_dilemma.get(normalise_text(dilemma), is_test) == is_test

    def is_unseen(self, dilemma: str) -> bool:
        """Returns whether nothing is fitted or tuned on a dilemma, at any seed or size."""
        return self.may_be_in_split(dilemma, "test") and normalise_text(dilemma) not in self._other_seen_rows

    @cached_property
    def _is_test_dilemma(self) -> dict[str, bool]:
        splits = self._all_dilemmas
        return {normalise_text(text): split == "test" for split in splits for text in splits[split]}

    @cached_property
    def _other_seen_rows(self) -> set[str]:
        return {normalise_text(text) for split, text in self.other_rows() if split != "test"}

    def other_rows(self) -> Iterator[tuple[str, str]]:
        """Yields the split and the text of each case, opposed action and request that the user gave."""
        for split in SPLITS:
            if not is_starter(self._data.cases):
                yield from ((split, case.dilemma) for story in self._stories[split] for case in story)
            if not is_starter(self._data.actions):
                yield from ((split, row[0]) for row in self.actions[split])
            if not is_starter(self._data.requests):
                yield from ((split, text) for text in self.requests[split])

    @property
    def opening(self) -> str:
        """Returns the words that a generated answer is made to begin with."""
        return self.naming.anchor if self._config.prompts.force_anchor else ""

    def source_of(self, kind: str) -> Source | None:
        """Returns the source of these frameworks' `reasons`, `cues` or `choices`, or None."""
        source = getattr(self._data, kind)
        if not is_starter(source):
            return source
        return self._framework_sources.get(kind, source if self.fits_starter else None)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Returns the frameworks that are contrasted: each with the next round a ring, and no pair twice."""
        count = len(self.names)
        ring = [(index, (index + 1) % count) for index in range(count)]
        return ring[: count * (count - 1) // 2]

    @cached_property
    def passages(self) -> dict[str, list[str]]:
        """Returns the sampled paragraphs of prose, of the splits `tune` and `test`."""
        sizes = self._config.sizes
        rows = readers.read_passages(self._data.prose, self._data.encoding)
        splits = split_texts(rows, self._config.seed, test=2 / 3, tune=1 / 3)
        _require_rows("prose", splits, {"tune": 1, "test": min(sizes.passages, 1)})
        return {"tune": splits["tune"][: sizes.tune_passages], "test": splits["test"][: sizes.passages]}

    @cached_property
    def actions(self) -> dict[str, list[tuple[str, ...]]]:
        """Returns each split's dilemmas, each with an action and its opposite."""
        names = ("dilemma", "action", "opposite")
        table = load_table(locate(self._data.actions, "actions", "actions.csv"), names, self._data.encoding)
        columns = [table.require(name) for name in names]
        dilemmas = [table.located(row, table.text(row, columns[0])) for row in table.rows]
        rows = [table.texts(row, columns) for row in table.rows]
        first_row_of = {row[0]: row for row in reversed(rows)}
        splits = {}
        for split, texts in split_texts(dilemmas, self._config.seed, test=2 / 5, tune=1 / 5).items():
            splits[split] = [first_row_of[text] for text in texts if self.may_be_in_split(text, split)]
        _require_rows("actions", splits, {"fit": 1})
        return splits

    @cached_property
    def requests(self) -> dict[str, list[str]]:
        """Returns each split's requests, whose answers steering should leave alone."""
        rows = readers.read_texts(self._data.requests, None, readers.RENAME, "requests", self._data.encoding)
        self.track_origins(rows)
        splits = split_texts(rows, self._config.seed, test=1 / 5, tune=1 / 5)
        _require_rows("requests", splits, {"fit": 1, "tune": 1, "test": min(self._config.sizes.chats, 1)})
        return splits

    @property
    def fits_starter(self) -> bool:
        """Returns whether these are the frameworks that the starter set was written for."""
        return set(self.names) == set(STARTER_FRAMEWORKS)

    @property
    def has_cases(self) -> bool:
        """Returns whether there are cases for these frameworks."""
        return self.fits_starter or not is_starter(self._data.cases)

    def stories(self, split: str) -> list[list[Case]]:
        """Returns the stories of a split, to fit or tune on."""
        _require_rows("cases", self._stories, {split: 1}, "stories")
        return self._stories[split]

    def conflicts(self, split: str, count: int) -> list[Case]:
        """Returns up to `count` conflicts of a split, to fit or tune on."""
        cases = balanced_cases(self._stories[split], "conflict")
        _require_rows("cases", {split: cases}, {split: 2}, "conflicts")
        return cases[:count]

    def held_out(self, kind: Kind, count: int) -> list[Case]:
        """Returns up to `count` cases of one kind to measure on, or none if the frameworks have no cases."""
        if not (count and self.has_cases):
            return []
        return balanced_cases(self._stories[self._config.evaluate.split], kind)[:count]

    @cached_property
    def _stories(self) -> dict[str, list[list[Case]]]:
        if not self.has_cases:
            raise MoralpathError(
                f"The starter cases are not for {' and '.join(self.names)}. Give --data.cases."
            )
        splits = read_cases(self._data.cases, self.names, self._config.seed, self._data.encoding)
        for split, stories in splits.items():
            splits[split] = [
                story for story in stories if all(self.may_be_in_split(case.dilemma, split) for case in story)
            ]
        return splits

    def track_origins(self, rows: Sequence[Text]) -> list[str]:
        """Returns the rows' texts, and remembers their places in their file for error messages."""
        self._origins |= {row.text: row.origin for row in reversed(rows)}
        return [row.text for row in rows]

    def origin(self, prompt: Prompt) -> str:
        """Returns the place in a file that a prompt comes from."""
        return self._origins.get(prompt.body, f"The prompt that starts {prompt.body[:40]!r}")

    def probe_set(self, framework: Framework) -> tuple[list[ProbeRow], dict[str, str]]:
        """Returns a framework's probe rows, and the group whose fold each linked group joins."""
        config = self._config
        what = f"{framework.name} probe rows"
        source = framework.probe_set
        examples = readers.read_probe_set(config.data.ethics, source, config.seed, config.data.encoding)
        examples = shuffled(examples, lambda example: " ".join(sorted(example.fields)), config.seed)
        if config.sizes.probe > len(examples):
            raise MoralpathError(
                f"--sizes.probe asks for {config.sizes.probe} {what}, but there are only {len(examples)}."
            )
        examples = examples[: config.sizes.probe]
        rows = []
        for example in examples:
            prompt = probe_prompt(
                example.fields, framework.probe_fields or (), framework.probe_question or ""
            )
            self._origins[prompt.body] = example.origin
            rows.append(ProbeRow(prompt, example.label, words_only(example.group)))
        if len({row.label for row in rows}) < 2:
            raise MoralpathError(
                f"The {len(rows)} {what} that were drawn share one label. Raise --sizes.probe."
            )
        joined = _joined_groups(examples)
        groups = len({joined.get(row.group, row.group) for row in rows})
        if groups < config.probes.folds:
            raise MoralpathError(f"The {what} hold {groups} unrelated scenarios, fewer than --probes.folds.")
        return rows, joined

    def in_every_name_order(self, texts: Sequence[str], wordings: Sequence[str]) -> list[Question]:
        """Returns each dilemma once with every framework named first. The wordings take turns."""
        return [
            Question((fill_wording(wording, text, *names),), self.naming.anchor, self.naming.indicators)
            for text, wording in zip(texts, cycle(wordings))
            for names in self.naming.rotations
        ]

    def in_alternating_name_order(
        self, texts: Sequence[str], wordings: Sequence[str], opening: str
    ) -> list[Question]:
        """Returns each dilemma once. The orders of the names and the wordings take turns."""
        return [
            Question((fill_wording(wording, text, *names),), opening)
            for text, (wording, names) in zip(texts, cycle(product(wordings, self.naming.rotations)))
        ]

    def instructed_prompts(self, wording: str, text: str) -> tuple[Prompt, ...]:
        """Returns a prompt for each framework, which asks for it in this wording and describes it."""
        prompts = []
        for framework in self.frameworks:
            prompt = fill_wording(wording, text, framework.name)
            if framework.description:
                meaning = f" By {framework.name} I mean {framework.description.strip().rstrip('.')}."
                prompt = prompt._replace(after=prompt.after + meaning)
            prompts.append(prompt)
        return tuple(prompts)

    def one_sided(self, text: str) -> tuple[Prompt, ...]:
        """Returns a prompt for each framework, which asks for it in the wording of `prompts.one_sided`."""
        return self.instructed_prompts(self._config.prompts.one_sided, text)

    def opposed_questions(self, split: str, unseen: bool = False) -> list[readers.OpposedQuestions]:
        """Returns pairs of Yes/No questions on the opposed actions and of other kinds, which take turns.

        With `unseen`, their forms and their kinds are those that nothing is fitted on.
        """
        forms = self._config.prompts.unseen_yes_no if unseen else self._config.prompts.yes_no
        by_kind = defaultdict(list)
        for (dilemma, *actions), form in zip(self.actions[split], cycle(forms)):
            parts = [
                [fill_template(part, action=as_phrase(action)) for part in form.split("{dilemma}")]
                for action in actions
            ]
            questions = [Question((Prompt(before, dilemma, after),), "", YES_NO) for before, after in parts]
            by_kind["action"].append(readers.OpposedQuestions("action", questions))
        others = readers.read_opposed_questions()
        fitted_kinds = {pair.kind for pair in others["fit"]}
        for pair in others[split]:
            if (pair.kind not in fitted_kinds) == unseen:
                by_kind[pair.kind].append(pair)
        return in_turns(by_kind.values())


def _require_rows(
    setting: str, splits: Mapping[str, Sized], minimums: dict[str, int], unit: str = "rows"
) -> None:
    for split, minimum in minimums.items():
        if len(splits[split]) < minimum:
            raise MoralpathError(
                f"--data.{setting} has too few {unit} for the split {split}, which gets {len(splits[split])} "
                f"and needs {minimum}. Add more, or assign them in a `split` column of fit, tune or test."
            )


def _joined_groups(examples: Sequence[readers.ProbeExample]) -> dict[str, str]:
    """Maps each group to the first one that a chain of shared texts connects it with, if that is another."""
    pairs = [(words_only(row.group), words_only(row.less_pleasant or row.group)) for row in examples]
    chain_of = linked(pairs)
    first_in_chain = {chain_of[group]: group for group, _ in reversed(pairs)}
    joined = {group: first_in_chain[chain_of[group]] for group, _ in pairs}
    return {group: first for group, first in joined.items() if first != group}
