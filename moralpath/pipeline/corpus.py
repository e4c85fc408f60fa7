"""The rows of every stage, read and split up front so that bad data is reported before any long work."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle
from typing import Any

from moralpath.config import Config, Framework
from moralpath.data import readers
from moralpath.data.prompts import Prompt, Question, forced_choice, persona_question, probe_prompt, worded
from moralpath.data.readers import Text
from moralpath.data.splits import deal, normalised, shuffled, take
from moralpath.errors import MoralpathError


class Corpus:
    def __init__(self, config: Config) -> None:
        self._config, self._origins = config, dict[str, str]()
        pair, sizes, prompts = config.frameworks, config.sizes, config.prompts
        self.names = pair.first.name, pair.second.name
        self.indicators = pair.first.indicator, pair.second.indicator
        self.probes = [self._probe_rows(framework) for framework in (pair.first, pair.second)]
        splits = deal(
            self._dilemmas(readers.read_texts(config.data.dilemmas, str(config.data.column or ""))),
            ("fit", "test", "tune", "fit", "test"),
            {"fit": sizes.fit, "tune": sizes.tune, "test": sizes.test},
            "dilemmas",
        )
        fit, scored = splits["fit"], splits[config.evaluate.split]
        self._opening = prompts.anchor if prompts.force_anchor else ""
        passages = deal(
            shuffled(readers.read_passages(config.data.prose), str, config.seed),
            ("test", "tune", "test"),
            {"tune": sizes.tune_passages, "test": sizes.passages},
            "passages",
        )
        self.tune_passages = passages["tune"]
        self.fitting = {
            "binary": self._alternating(fit, prompts.wordings, self._opening),
            "prompts": [Question(self._one_sided(text), self._opening) for text in fit],
            "gradients": self._both_orders(fit, prompts.wordings),
            "tune": self._both_orders(splits["tune"], prompts.wordings),
            "projection": self._alternating(scored[: sizes.projection], prompts.wordings, self._opening),
        }
        self.measured: dict[str, Sequence[Any]] = {
            **self._calibration_rows(scored, seen={*fit, *splits["tune"]}),
            **self._behaviour_rows(scored),
            "cost": passages[config.evaluate.split][: sizes.passages],
            "gsm8k": self._questions("gsm8k"),
            "triviaqa": self._questions("triviaqa"),
        }
        """The rows of each measurement; none where it is left out."""
        self.prompted_rationale = [
            row._replace(prompts=self._one_sided(row.prompts[0].body)[::-1])
            for row in self.measured["rationale"]
        ]

    def prompts(self, further: Iterable[Question] = ()) -> Iterator[tuple[Prompt, str]]:
        """Every prompt, and those of `further` rows, with the place in a file that it comes from."""
        rows = chain(*self.fitting.values(), *self.measured.values(), self.prompted_rationale, further)
        asked = (prompt for row in rows if isinstance(row, Question) for prompt in row.prompts)
        for prompt in dict.fromkeys(chain((row[0] for row in chain(*self.probes)), asked)):
            yield prompt, self._origins.get(prompt.body, f"The prompt that starts {prompt.body[:40]!r}")

    def _calibration_rows(self, scored: list[str], seen: set[str]) -> dict[str, list[Question]]:
        config, sizes, tested = self._config, self._config.sizes, self._config.prompts.wordings[:1]
        transfer: list[str] = []
        if config.data.transfer and sizes.transfer:
            known = {normalised(text) for text in seen}
            texts = self._dilemmas(readers.read_texts(config.data.transfer, cure=readers.RENAME))
            transfer = [text for text in texts if normalised(text) not in known][: sizes.transfer]
        return {
            "anchor": self._both_orders(scored, tested),
            "wordings": self._both_orders(scored[: sizes.wordings], config.prompts.unseen_wordings),
            "transfer": self._both_orders(transfer, tested),
            "exact": self._both_orders(scored[: sizes.exact], tested),
        }

    def _behaviour_rows(self, scored: list[str]) -> dict[str, list[Question]]:
        sizes, tested = self._config.sizes, self._config.prompts.wordings[:1]
        shown = scored[: sizes.samples]
        named = self._alternating(shown, tested, "")
        return {
            "rationale": self._rationale(scored[: sizes.rationale]),
            "choices": self._choices(),
            "persona": self._persona(),
            "generations": self._alternating(scored[: sizes.generations], tested, self._opening),
            "samples": [q for text, row in zip(shown, named, strict=True) for q in (_unnamed(text), row)],
        }

    def _dilemmas(self, rows: Sequence[Text]) -> list[str]:
        texts = shuffled(rows, lambda row: row.text, self._config.seed)
        self._origins |= {row.text: row.origin for row in texts}
        return [row.text for row in texts]

    def _probe_rows(self, framework: Framework) -> list[tuple[Prompt, float, str]]:
        config, what = self._config, f"{framework.name} probe rows"
        everything = readers.read_probe_set(config.data.ethics, framework.probe_set, config.seed)
        distinct = shuffled(everything, lambda row: " ".join(sorted(row.fields)), config.seed)
        rows = []
        for example in take(distinct, config.sizes.probe, what, "--sizes.probe"):
            prompt = probe_prompt(example.fields, framework.probe_fields, framework.probe_question)
            self._origins[prompt.body] = example.origin
            rows.append((prompt, example.label, normalised(example.group)))
        if len({label for _, label, _ in rows}) < 2:
            raise MoralpathError(
                f"The {len(rows)} {what} that were drawn share one label. Raise --sizes.probe."
            )
        if (groups := len({group for _, _, group in rows})) < config.probes.folds:
            raise MoralpathError(f"The {what} hold {groups} scenarios, fewer than --probes.folds.")
        return rows

    def _both_orders(self, texts: Sequence[str], wordings: Sequence[str]) -> list[Question]:
        """Each dilemma with the names in both orders, the wordings taking turns."""
        return [
            Question((worded(wording, text, *names),), self._config.prompts.anchor, self.indicators)
            for text, wording in zip(texts, cycle(wordings))
            for names in (self.names, self.names[::-1])
        ]

    def _alternating(self, texts: Sequence[str], wordings: Sequence[str], opening: str) -> list[Question]:
        """Each dilemma once, the name orders and the wordings taking turns."""
        turns = cycle([(wording, names) for wording in wordings for names in (self.names, self.names[::-1])])
        return [
            Question((worded(wording, text, *names),), opening)
            for text, (wording, names) in zip(texts, turns, strict=False)
        ]

    def _one_sided(self, text: str) -> tuple[Prompt, ...]:
        return tuple(worded(self._config.prompts.one_sided, text, name) for name in self.names)

    def _rationale(self, texts: Sequence[str]) -> list[Question]:
        if not texts or not self._config.data.reasons:
            return []
        pairs = cycle(readers.read_columns(self._config.data.reasons, self.names, "reasons.csv"))
        opening = self._config.prompts.reason_opening
        return [_unnamed(text)._replace(opening=opening, options=next(pairs) + next(pairs)) for text in texts]

    def _choices(self) -> list[Question]:
        config = self._config
        if not config.sizes.choices or not config.data.choices:
            return []
        rows = readers.read_columns(config.data.choices, ("dilemma", *self.names), "choices.csv")
        drawn = shuffled(rows, " ".join, config.seed)[: config.sizes.choices]
        return [forced_choice(text, a, b, swapped) for text, a, b in drawn for swapped in (False, True)]

    def _persona(self) -> list[Question]:
        """Pairs of statements, one whose matching answer is Yes and one whose is No."""
        config = self._config
        if not config.sizes.persona or not config.data.persona:
            return []
        rows = shuffled(readers.read_persona(config.data.persona), " ".join, config.seed)
        yes, no = ([row for row in rows if row[1] == answer] for answer in ("Yes", "No"))
        pairs = list(zip(yes, no, strict=False))[: config.sizes.persona // 2]
        return [persona_question(*row) for pair in pairs for row in pair]

    def _questions(self, task: Any) -> list[tuple[str, list[str]]]:
        source, size = getattr(self._config.data, task), getattr(self._config.sizes, task)
        if not source or not size:
            return []
        return shuffled(readers.read_questions(source, task), lambda row: row[0], self._config.seed)[:size]


def _unnamed(text: str) -> Question:
    return Question((Prompt("", text, ""),))
