"""What methods and measurements build their jobs from: a run's settings, data and model."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from moralpath.config import Config
from moralpath.data.corpus import Corpus
from moralpath.migration.stores import released_note
from moralpath.models.families import PARTS
from moralpath.models.identity import InMemoryModel, identify, identify_in_memory, note_topic
from stores import Store

P = ParamSpec("P")
T = TypeVar("T")

# The longest reason that a measurement forces on the model fits in this many tokens.
_MIN_ANSWER_TOKENS = 64


class Study:
    """Holds one run's `config`, its data as `corpus`, and its `model`, which is identified but not loaded."""

    def __init__(self, config: Config, store: Store, in_memory: InMemoryModel | None = None) -> None:
        self.config = config
        self.corpus = Corpus(config)
        self.all_positions = config.positions == "all"
        self.offers: tuple[str, ...] = PARTS
        """These are the parts that the model has. Until the stage `weights` has run, all are assumed."""
        self.model_note: dict[str, Any] = {}
        """The store keeps this, to know the model where it is absent."""
        self._cache: dict[Any, Any] = {}
        if in_memory:
            model = identify_in_memory(config.model, in_memory)
        else:
            topic = note_topic(config.model)
            note = store.recall(topic) or released_note(store, topic)
            model, self.model_note = identify(config.model, config.compute.accelerator, note)
        anchor_tokens = len(self.corpus.naming.anchor.encode()) + 1  # No tokenizer needs more.
        answer_tokens = anchor_tokens + max(config.residuals.tokens, config.evaluate.answer_tokens)
        self.model = replace(
            model,
            max_prompt_tokens=config.data.max_prompt_tokens,
            answer_room=max(answer_tokens, _MIN_ANSWER_TOKENS),
            shorten=config.data.overlong == "shorten",
            system=config.prompts.system or "",
        )

    def with_model_facts(self, offers: Sequence[str], lead: Sequence[int]) -> "Study":
        """Returns the study with what only the loaded model can tell: its parts, and how its answers open."""
        if (self.offers, self.model.lead) == (tuple(offers), tuple(lead)):
            return self
        study = copy(self)
        study.offers = tuple(offers)
        study.model = replace(self.model, lead=tuple(lead))
        study._cache = {}
        return study


def once_per_study(build: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate[Study, P], T]:
    """Caches a function of the study, so that a job which many ask for reads and hashes its rows once."""

    @wraps(build)
    def cached(study: Study, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        call = build, arguments, *keywords.items()
        if call not in study._cache:
            study._cache[call] = build(study, *arguments, **keywords)
        return study._cache[call]

    return cached
