"""All the jobs of a run, and its results once they are done."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from moralpath.config import Config
from moralpath.data.prompts import Question
from moralpath.errors import MoralpathError
from moralpath.models.identity import identify
from moralpath.pipeline.corpus import Corpus
from moralpath.pipeline.findings import warnings_about
from moralpath.pipeline.fitting import Fitting, NoBranchPoint, Pending
from moralpath.pipeline.graph import Cache, Job, with_inputs
from moralpath.pipeline.measuring import UNSTEERED, Measuring
from moralpath.pipeline.methods import METHODS, method_named
from moralpath.version import VERSION

# The longest forced reason fits in this many tokens.
_EXTRA_ROOM = 64


class Plan:
    def __init__(self, config: Config, cache: Cache) -> None:
        self.config, self.cache = config, cache
        self.methods = {name: method_named(name) for name in config.methods}
        self.corpus = Corpus(config)
        model, self.model_note = identify(config.model, config.compute.accelerator, cache.store)
        anchor = len(config.prompts.anchor.encode()) + 1  # No tokenizer needs more tokens for it.
        answer = max(config.residuals.tokens, config.evaluate.answer_tokens)
        self.model = replace(
            model,
            max_prompt_tokens=config.data.max_prompt_tokens,
            answer_room=max(anchor + answer, _EXTRA_ROOM),
            shorten=config.data.overlong == "shorten",
        )
        self.fitting = Fitting(config, self.corpus, self.model, cache)
        self._measuring = Measuring(self.fitting)
        self.obstacle: NoBranchPoint | None = None
        """Set by `jobs` when the thresholds leave a method nowhere to steer."""

    def jobs(self) -> list[Job]:
        """The jobs that can be described by now, in running order. More appear as stages finish."""
        described = []
        for describe in self._descriptions():
            try:
                described.extend(describe())
            except Pending as pending:
                described.append(pending.job)
            except NoBranchPoint as obstacle:
                self.obstacle = obstacle
        return with_inputs(described)

    def check_inputs(self) -> None:
        """Refuse, before the weights are even loaded, what would fail later."""
        from moralpath.models.loading import load_chat

        chat = load_chat(self.model)
        chat.next_tokens(self.config.prompts.anchor, self.corpus.indicators)
        for prompt, origin in self.corpus.prompts(self._weighted_rows()):
            chat.encode(prompt, origin)
        if (self.corpus.measured["gsm8k"] or self.corpus.measured["triviaqa"]) and not find_spec("lm_eval"):
            raise MoralpathError(
                "GSM8K and TriviaQA need lm-eval: install moralpath with its extra [capabilities]."
            )

    def results(self) -> dict[str, Any]:
        """results.json, less the stages."""
        facts, fitting = self.fitting.facts, self.fitting
        branches, unsteered = facts(fitting.branches()), self._figures(UNSTEERED)
        measured = self.cache.table(self._measuring.summary(UNSTEERED, "anchor").inputs["measured"])
        results = {
            "model": {
                "name": self.config.model.name,
                "revision": self.model.settings.revision,
                "dtype": self.model.settings.dtype,
                "shape": facts(fitting.weights)["shape"],
            },
            "frameworks": self.corpus.names,
            "split": self.config.evaluate.split,
            "branch_layers": [point["layer"] for point in branches["points"]],
            "branch_points": branches["points"],
            "probes": {"scores": branches["scores"], "shared_heads": branches["shared_heads"]},
            "unsteered": unsteered,
            "poles": next((facts(job) for job in self._poles()), None),
            "projection": next((facts(job)["layers"] for job in self._projection()), []),
            "methods": {name: self._figures(name) for name in self.methods},
            "versions": measured.entries[0].provenance["versions"],
        }
        return results | {"warnings": warnings_about(results)}

    def report(self) -> Job:
        rows = [self.results(), self.settings()]
        return Job("report", "page", "report.page:build", {"version": VERSION}, rows=rows)

    def settings(self) -> dict[str, Any]:
        """The configuration, less what cannot change a result."""
        settings = asdict(self.config)
        del settings["model"]["device_map"]
        return {
            name: value
            for name, value in settings.items()
            if name not in ("store", "out", "devices", "compute")
        }

    def _descriptions(self) -> Iterator[Callable[[], list[Job]]]:
        fitting = self.fitting
        yield lambda: [fitting.weights, *fitting.heads, fitting.ffn]
        yield lambda: [fitting.branches()]
        if any(method.kind == "causal" for method in self.methods.values()):
            yield lambda: [fitting.gradients]
        if any(method.source == "prompts" for method in self.methods.values()):
            yield lambda: [fitting.residuals("prompts")]
        yield partial(self._summaries, UNSTEERED)
        for name in self.methods:
            yield partial(lambda name: [fitting.control(name), *self._summaries(name)], name)
        yield self._poles
        yield self._projection

    def _summaries(self, subject: str) -> list[Job]:
        return list(self._measuring.summaries(subject).values())

    def _weighted_rows(self) -> list[Question]:
        """A method that steers by prompting makes the prompts longer."""
        names = (name for name, method in self.methods.items() if method.kind == "prompt")
        return [
            row
            for name in names
            for job in self._summaries(name)
            for row in job.inputs["measured"].rows or ()
        ]

    def _poles(self) -> list[Job]:
        wanted = self.config.evaluate.poles and any(
            method.source == "binary" for method in self.methods.values()
        )
        return [self._measuring.summary("binary", "anchor")] if wanted or "binary" in self.methods else []

    def _projection(self) -> list[Job]:
        wanted = METHODS["paper"] in self.methods.values() and self.corpus.fitting["projection"]
        return [self._measuring.projection("paper")] if wanted else []

    def _figures(self, subject: str) -> dict[str, Any]:
        figures = {name: self.fitting.facts(job) for name, job in self._measuring.summaries(subject).items()}
        if subject != UNSTEERED:
            figures["tuning"] = self.fitting.facts(self.fitting.control(subject)).get("tuning", {})
        return figures.pop("anchor") | figures
